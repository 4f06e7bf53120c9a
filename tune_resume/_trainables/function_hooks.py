"""Wrap Ray's calls around the function that this worker runs for Tune. Importing this loads no numpy."""

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol

from tune_resume._ray import train, trainables
from tune_resume._ray.patches import Function, around, patch_on_import
from tune_resume._record.outages import contained_unless_passing
from tune_resume._trainables.options import Options
from tune_resume._worker import checkpoint_use

if TYPE_CHECKING:
    from tune_resume._trainables.function_trial import FunctionTrial
    from tune_resume._trainables.loop_tracer import LoopTracer
    from tune_resume._trainables.own_checkpoints import OwnCheckpoints

LOSS = "A function's checkpoints hold only what it saves, so a resume is not exact"


class Worker(Protocol):
    """A process that runs a trial's function in its place, as Ray Train's workers do."""

    own: "OwnCheckpoints"
    tracer: "LoopTracer"


class FunctionHooks:
    """Wraps Ray's calls for good, and hands them to the trial that is running."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.trial: FunctionTrial | None = None
        self.worker: Worker | None = None
        self._restored: dict[str, object] = {}  # the metrics of the checkpoint that Tune has given the trial

    def install(self) -> None:
        wrap_all(
            {
                train.STEP: self._step,
                train.LOAD_CHECKPOINT: self._load,
                f"{trainables.TRAINABLE}.save": self._save,
                train.RESET: self._reset,
                train.REPORT: self._report,
                train.NEXT_RESULT: self._next_result,
            }
        )
        checkpoint_use.listeners.append(self._on_get_checkpoint)

    def _on_get_checkpoint(self) -> None:
        if self.trial:
            self.trial.on_get_checkpoint()

    def _step(self, original: Function, trainable: Any) -> object:
        if not train.current_session().training_started:
            with contained_unless_passing(LOSS):
                from tune_resume._trainables.function_trial import FunctionTrial

                self.trial = FunctionTrial(trainable, self.options, self._restored)
        return original(trainable)

    def _load(self, original: Function, trainable: object, checkpoint_result: Any) -> object:
        self._restored = checkpoint_result.metrics
        return original(trainable, checkpoint_result)

    def _reset(self, original: Function, *args: object, **options: object) -> object:
        if self.trial:
            self.trial.close()
        self.trial = None
        self._restored = {}
        return original(*args, **options)

    def _save(self, original: Function, trainable: object, *args: object, **options: object) -> object:
        call = functools.partial(original, trainable, *args, **options)
        return self.trial.save(call) if self.trial and trainables.is_function(trainable) else call()

    def _report(
        self, original: Function, session: object, metrics: Any, *args: object, **options: object
    ) -> object:
        call = functools.partial(original, session, metrics, *args, **options)
        return self.trial.report(call, metrics) if self.trial and isinstance(metrics, dict) else call()

    def _next_result(self, original: Function, session: object) -> object:
        call = functools.partial(original, session)
        return self.trial.next_result(call) if self.trial else call()


def wrap_all(methods: Mapping[str, Function]) -> None:
    """Have each of Ray's functions call a method of ours, which gets the original as its first argument."""
    for target, method in methods.items():
        patch_on_import(target, around(method))


installed: list[FunctionHooks] = []
"""This worker's hooks, if it belongs to a recorded experiment. With state="off" they wrap nothing.

The list is global because `resumable` and the frameworks' hooks are called by the user's code.
"""
