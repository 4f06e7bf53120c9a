"""What a checkpoint of Lightning's is known to lack, said when the first one is saved."""

from typing import Any

from tune_resume._common.containment import contained
from tune_resume._ray.patches import Function, patch

CALLBACKS = (
    "ray.tune.integration.pytorch_lightning:TuneReportCheckpointCallback",
    "ray.train.lightning:RayTrainReportCallback",
)
LOSS = "What Lightning's checkpoints lack goes unnoticed"


def name_losses(callback_class: type) -> None:
    def checking(original: Function) -> Function:
        def on_save_checkpoint(callback: object, trainer: object, *args: object, **options: object) -> object:
            with contained(LOSS):
                _check_schedulers(trainer)
            return original(callback, trainer, *args, **options)

        return on_save_checkpoint

    patch(callback_class, "on_save_checkpoint", checking)


def _check_schedulers(trainer: Any) -> None:
    by_epoch = (config for config in trainer.lr_scheduler_configs if config.interval == "epoch")
    if trainer.lightning_module.automatic_optimization and any(one.reduce_on_plateau for one in by_epoch):
        contained.warn_once(
            "plateau",
            "Lightning steps ReduceLROnPlateau after an epoch's checkpoint is saved, so a resume skips one "
            "of its steps and may go on with another learning rate. For an exact resume, use a scheduler "
            "that goes by the epoch or the step.",
        )
