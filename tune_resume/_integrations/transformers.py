"""The loop of Hugging Face's `Trainer`."""

from typing import Any

from tune_resume._common.containment import contained
from tune_resume._integrations import loops
from tune_resume._ray.patches import Function, patch

TRANSFORMERS = "transformers.trainer_callback:CallbackHandler"


def follow_transformers(handler_class: type) -> None:
    """The `Trainer` restores the generators and its place in the data by itself."""

    def beginning(original: Function) -> Function:
        def on_train_begin(handler: Any, *args: object, **options: object) -> object:
            control = original(handler, *args, **options)
            with contained(loops.LOSS):
                loops.FrameworkLoop("Trainer", has_rest=False).begin(
                    handler.callbacks, {"model": handler.model}
                )
            return control

        return on_train_begin

    patch(handler_class, "on_train_begin", beginning)
