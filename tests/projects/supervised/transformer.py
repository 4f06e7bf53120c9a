"""Hugging Face's `Trainer` on a random split, with a callback that keeps a count of its own."""

import contextlib
import tempfile

import torch
import transformers
from gates import wait_at
from ray import tune


class Regression(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Dropout(0.2), torch.nn.Linear(8, 1))
        self.calls = 0

    def forward(self, x, labels):
        self.calls += 1
        return {"loss": (self.net(x) - labels).square().mean() * min(1, self.calls / 30)}


class Reporting(transformers.TrainerCallback):
    def __init__(self, case):
        self.case = case
        self.losses = []

    def on_step_end(self, args, state, control, **_):
        if state.global_step == 14:
            wait_at("kill", self.case)

    def on_evaluate(self, args, state, control, metrics, **_):
        self.losses.append(metrics["eval_loss"])

    def on_save(self, args, state, control, **_):
        checkpoint = tune.Checkpoint.from_directory(f"{args.output_dir}/checkpoint-{state.global_step}")
        tune.report({"loss": self.losses[-1], "sum": sum(self.losses)}, checkpoint=checkpoint)


def fit(config):
    torch.manual_seed(0)
    rows = [{"x": x, "labels": x.sum(0, keepdim=True)} for x in torch.randn(40, 3)]
    training, validation = torch.utils.data.random_split(rows, [32, 8])
    checkpoint = tune.get_checkpoint()
    with (
        tempfile.TemporaryDirectory() as output,
        checkpoint.as_directory() if checkpoint else contextlib.nullcontext() as folder,
    ):
        arguments = transformers.TrainingArguments(
            output,
            num_train_epochs=6,
            learning_rate=0.05,
            eval_strategy="epoch",
            save_strategy="epoch",
            report_to=[],
            use_cpu=True,
        )
        callbacks = [Reporting(config["case"])]
        trainer = transformers.Trainer(
            Regression(), arguments, train_dataset=training, eval_dataset=validation, callbacks=callbacks
        )
        trainer.train(resume_from_checkpoint=folder)
