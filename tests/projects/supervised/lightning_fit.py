"""Lightning with Ray's callback, with shuffling, dropout, a schedule and the sanity validation."""

import contextlib
import random

import lightning
import torch
from gates import wait_at
from ray import tune
from ray.tune.integration.pytorch_lightning import TuneReportCheckpointCallback
from torch.utils.data import DataLoader, TensorDataset


class Regression(lightning.LightningModule):
    def __init__(self, case):
        super().__init__()
        self.case = case
        self.scale = 1.0
        self.net = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Dropout(0.2), torch.nn.Linear(8, 1))

    def on_train_batch_start(self, batch, index):
        if (self.current_epoch, index) == (3, 2) and self.case != "after_end":
            wait_at("kill", self.case)

    def training_step(self, batch, index):
        self.scale *= random.uniform(0.9, 1.0)
        loss = (self.net(batch[0]) - batch[1]).square().mean() * self.scale
        self.log("train_loss", loss, on_step=self.case == "guide", on_epoch=self.case != "guide")
        return loss

    def validation_step(self, batch, index):
        self.log("loss", (self.net(batch[0]) - batch[1]).square().mean())

    def configure_optimizers(self):
        optimizer, schedulers = torch.optim.Adam(self.parameters(), 0.05), torch.optim.lr_scheduler
        if self.case in ("midway", "at_end"):
            scheduler = schedulers.ReduceLROnPlateau(optimizer, factor=0.5, patience=0, threshold=0.9)
        else:
            scheduler = schedulers.StepLR(optimizer, 1, 0.8)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "monitor": "loss"}}


def fit(config):
    lightning.seed_everything(0)
    model, x = Regression(config["case"]), torch.randn(32, 3)
    rows = TensorDataset(x, x.sum(1, keepdim=True))
    shuffled = DataLoader(rows, 8, shuffle=True, num_workers=int(config["case"] == "midway"))
    trainer = lightning.Trainer(
        max_epochs=6,
        callbacks=[
            TuneReportCheckpointCallback(
                on="train_epoch_end" if config["case"] == "at_end" else "validation_end"
            )
        ],
        logger=False,
        enable_progress_bar=False,
        val_check_interval=2 if config["case"] == "mid_epoch" else None,
    )
    checkpoint = None if config["case"] == "guide" else tune.get_checkpoint()
    with checkpoint.as_directory() if checkpoint else contextlib.nullcontext() as folder:
        trainer.fit(model, shuffled, DataLoader(rows, 16), ckpt_path=folder and f"{folder}/checkpoint")
    wait_at("kill", config["case"])
