"""Step into the function that this worker runs for Tune or for Ray Train. Importing this loads no numpy."""

import functools
import threading
from typing import TYPE_CHECKING, Any

from tune_resume._common.containment import contained
from tune_resume._ray import train, trainables
from tune_resume._ray.patches import Function, patch_on_import
from tune_resume._record.outages import contained_unless_passing
from tune_resume._trainables.options import Options
from tune_resume._worker import checkpoint_use

if TYPE_CHECKING:
    from tune_resume._integrations.ray_train.worker_state import TrainWorker
    from tune_resume._trainables.function_trial import FunctionTrial

_LOSS = "A function's checkpoints hold only what it saves, so a resume is not exact"


class FunctionHooks:
    """Wraps Ray's calls for good, and hands them to the trial or the Train worker that is running."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.trial: FunctionTrial | None = None
        self.worker: TrainWorker | None = None
        self._restored: dict[str, object] = {}

    def install(self) -> None:
        changes: dict[str, Function] = {
            train.STEP: self._step,
            train.LOAD_CHECKPOINT: self._load,
            f"{trainables.TRAINABLE}.save": self._save,
            train.RESET: self._reset,
            train.REPORT: self._report,
            train.NEXT_RESULT: self._next_result,
            train.RUN_IN_WORKER: self._run_in_worker,
            train.REPORT_IN_WORKER: self._report_in_worker,
            train.AGREE_ON_NAME: self._agree_on_name,
            **dict.fromkeys(train.CHECKPOINT_GETTERS, self._get_in_worker),
        }
        for target, method in changes.items():
            patch_on_import(target, functools.partial(_wrapped_by, method))
        checkpoint_use.listeners.append(self._on_asking)

    def _on_asking(self) -> None:
        if self.trial:
            self.trial.on_asking()

    def _step(self, original: Function, trainable: Any) -> object:
        if not train.current_session().training_started:
            with contained_unless_passing(_LOSS):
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

    def _run_in_worker(self, original: Function, runner: object, target: Function) -> object:
        @functools.wraps(target)
        def run() -> object:
            with contained_unless_passing(_LOSS):
                from tune_resume._integrations.ray_train.worker_state import TrainWorker

                self.worker = TrainWorker(train.current_context(), self.options, threading.current_thread())
            try:
                return target()
            except Exception:
                with contained(_LOSS):
                    if self.worker:
                        self.worker.note_failure()
                raise

        return original(runner, run)

    def _get_in_worker(self, original: Function, *args: object, **options: object) -> object:
        checkpoint = original(*args, **options)
        if self.worker:
            self.worker.tracer.on_asking()
        return checkpoint

    def _report_in_worker(
        self, original: Function, context: object, metrics: object, *args: Any, **options: Any
    ) -> object:
        call = functools.partial(original, context, metrics, *args, **options)
        checkpoint = args[0] if args else options.get("checkpoint")
        return self.worker.report(call, checkpoint) if self.worker else call()

    def _agree_on_name(self, original: Function, *args: object, **options: object) -> object:
        name = original(*args, **options)
        if self.worker:
            self.worker.save(name)
        return name


def _wrapped_by(method: Function, original: Function) -> Function:
    def call(*args: object, **options: object) -> object:
        return method(original, *args, **options)

    return call


installed: list[FunctionHooks] = []
"""Has this worker's, if it is one of a recorded experiment. With state="off" they are not in force."""
