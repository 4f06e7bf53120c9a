"""Wrap the calls of a worker of Ray Train, and hand them to its `TrainWorker`. This loads no numpy."""

import functools
from typing import TYPE_CHECKING, Any

from tune_resume._common.containment import contained
from tune_resume._ray import train
from tune_resume._ray.patches import Function
from tune_resume._record.outages import contained_unless_passing
from tune_resume._trainables.function_hooks import LOSS, FunctionHooks, wrap_all

if TYPE_CHECKING:
    from tune_resume._integrations.ray_train.worker_state import TrainWorker


class TrainWorkerHooks:
    """The counterpart of `FunctionHooks` in a worker of Ray Train."""

    def __init__(self, hooks: FunctionHooks) -> None:
        self._hooks = hooks
        self._worker: TrainWorker | None = None

    def install(self) -> None:
        wrap_all(
            {
                train.RUN_IN_WORKER: self._run_in_worker,
                train.REPORT_IN_WORKER: self._report_in_worker,
                train.AGREE_ON_NAME: self._agree_on_name,
                **dict.fromkeys(train.CHECKPOINT_GETTERS, self._get_in_worker),
            }
        )

    def _run_in_worker(self, original: Function, runner: object, target: Function) -> object:
        @functools.wraps(target)
        def run() -> object:
            with contained_unless_passing(LOSS):
                from tune_resume._integrations.ray_train.worker_state import TrainWorker

                self._worker = TrainWorker(train.current_context(), self._hooks.options)
                self._hooks.worker = self._worker
            try:
                return target()
            except Exception:
                with contained(LOSS):
                    if self._worker:
                        self._worker.note_failure()
                raise

        return original(runner, run)

    def _get_in_worker(self, original: Function, *args: object, **options: object) -> object:
        checkpoint = original(*args, **options)
        if self._worker:
            self._worker.tracer.on_get_checkpoint()
        return checkpoint

    def _report_in_worker(
        self, original: Function, context: object, metrics: object, *args: Any, **options: Any
    ) -> object:
        call = functools.partial(original, context, metrics, *args, **options)
        checkpoint = args[0] if args else options.get("checkpoint")
        return self._worker.report(call, checkpoint) if self._worker else call()

    def _agree_on_name(self, original: Function, *args: object, **options: object) -> object:
        name = original(*args, **options)
        if self._worker:
            self._worker.save(name)
        return name
