"""Have a worker store what it writes into the project, which the driver cannot see on another node."""

from tune_resume._code.output.watcher import LOSS, OutputWatcher
from tune_resume._code.recorded import Code
from tune_resume._common.containment import contained
from tune_resume._ray.patches import Function, around, patch_on_import
from tune_resume._worker import uploads

_STOP = "ray.tune.trainable.trainable:Trainable.stop"


def keep_output(code: Code) -> None:
    """Store the output before each checkpoint, which may depend on it, and when a trial's actor stops."""
    if not code.output:
        return
    with contained(LOSS):
        watcher = OutputWatcher(code.trees, code.output.attempt)
        if not all(tree.at_origin for tree in code.trees):  # otherwise the driver is likely to see the same
            watcher.start_thread()

        def stop(original: Function, *args: object, **options: object) -> object:
            try:
                return original(*args, **options)
            finally:
                watcher.store()

        uploads.first_steps.append(watcher.store)
        patch_on_import(_STOP, around(stop))
