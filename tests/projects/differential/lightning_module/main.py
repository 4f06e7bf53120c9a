"""Lightning, with Ray's callback for reports and checkpoints."""

import lightning
import probe
import torch
from ray import tune
from ray.tune.integration.pytorch_lightning import TuneReportCheckpointCallback
from torch.utils.data import DataLoader, TensorDataset


class Regression(lightning.LightningModule):
    def __init__(self, rate):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(3, 1)

    def training_step(self, batch, index):
        loss = torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1])
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.hparams.rate)


def train(config):
    lightning.seed_everything(3)
    probe.observe("trial", torch_threads=torch.get_num_threads())
    data = DataLoader(TensorDataset(torch.randn(32, 3), torch.randn(32, 1)), batch_size=8)
    report = TuneReportCheckpointCallback(["loss"], on="train_epoch_end")
    trainer = lightning.Trainer(max_epochs=3, callbacks=[report], logger=False, enable_progress_bar=False)
    trainer.fit(Regression(config["rate"]), data)


lightning.seed_everything(1)
probe.finish(tune.Tuner(train, param_space={"rate": 0.1}, run_config=probe.run_config()).fit())
