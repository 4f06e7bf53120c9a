"""Carry the state around Hugging Face's `Trainer`, which itself restores the generators and its data."""

from typing import Any

from tune_resume._common.containment import contained
from tune_resume._integrations.loops import FrameworkLoop
from tune_resume._integrations.workers import LOOP_LOSS
from tune_resume._ray.patches import Function, around, patch


def follow_transformers(handler_class: type) -> None:
    patch(handler_class, "on_train_begin", around(_on_train_begin))


def _on_train_begin(original: Function, handler: Any, *args: object, **options: object) -> object:
    control = original(handler, *args, **options)
    with contained(LOOP_LOSS):
        FrameworkLoop("Trainer", has_rest=False).begin(handler.callbacks, {"model": handler.model})
    return control
