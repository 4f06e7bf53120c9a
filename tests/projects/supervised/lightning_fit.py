"""Lightning with Ray's callback, with shuffling, dropout, a schedule and the sanity validation."""

import contextlib

import lightning
import torch
from gates import wait_at
from ray import tune
from ray.tune.integration.pytorch_lightning import TuneReportCheckpointCallback
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


class Regression(lightning.LightningModule):
    def __init__(self, case):
        super().__init__()
        self.case = case
        self.net = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Dropout(0.2), torch.nn.Linear(8, 1))

    def on_train_batch_start(self, batch, index):
        torch.manual_seed(self.global_step)
        if (self.current_epoch, index) == (3, 2) and self.case != "after_end":
            wait_at("kill", self.case)

    def training_step(self, batch, index):
        loss = (self.net(batch[0]) - batch[1]).square().mean()
        self.log("train_loss", loss, on_step=self.case != "epoch_mean", on_epoch=self.case == "epoch_mean")
        return loss

    def validation_step(self, batch, index):
        self.log("loss", (self.net(batch[0]) - batch[1]).square().mean())

    def configure_optimizers(self):
        optimizer, schedulers = torch.optim.Adam(self.parameters(), 0.05), torch.optim.lr_scheduler
        is_guide = self.case == "guide"
        scheduler = (
            schedulers.ReduceLROnPlateau(optimizer) if is_guide else schedulers.StepLR(optimizer, 1, 0.8)
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "monitor": "loss"}}


def fit(config):
    torch.manual_seed(0)
    model, x = Regression(config["case"]), torch.randn(32, 3)
    rows = TensorDataset(x, x.sum(1, keepdim=True))
    shuffled = DataLoader(rows, 8, sampler=DistributedSampler(rows, num_replicas=1, rank=0))
    trainer = lightning.Trainer(
        max_epochs=6, callbacks=[TuneReportCheckpointCallback()], logger=False, enable_progress_bar=False
    )
    checkpoint = None if config["case"] == "guide" else tune.get_checkpoint()
    with checkpoint.as_directory() if checkpoint else contextlib.nullcontext() as folder:
        trainer.fit(model, shuffled, DataLoader(rows, 16), ckpt_path=folder and f"{folder}/checkpoint")
    wait_at("kill", config["case"])
