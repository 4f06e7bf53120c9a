"""A resume's arguments in the form that a `Tuner` takes them, for the user to look at."""

from ray import tune
from ray.tune.search import ConcurrencyLimiter

from tune_resume._common.containment import ignored
from tune_resume._pickles import portable
from tune_resume._ray import search
from tune_resume._ray.tuner import FailureConfig, RunConfig, TunerFile
from tune_resume._resume.arguments import storage_arguments
from tune_resume._resume.callbacks import Callbacks
from tune_resume._resume.preparation import PreparedResume
from tune_resume._run.arguments import RunArguments
from tune_resume.errors import ResumeError

_RUN_FIELDS = ("checkpoint_config", "sync_config", "verbose", "log_to_file", "progress_reporter")
_TUNE_FIELDS = (
    "metric",
    "mode",
    "num_samples",
    "time_budget_s",
    "reuse_actors",
    "trial_name_creator",
    "trial_dirname_creator",
)


class TunerConfigs:
    """The `RunConfig` and the `TuneConfig` of a resume. They stay the same objects as it runs."""

    def __init__(self, prepared: PreparedResume, callbacks: Callbacks) -> None:
        self.run = RunConfig()
        self.tune = tune.TuneConfig()
        self.show(prepared, callbacks)

    def show(self, prepared: PreparedResume, callbacks: Callbacks) -> None:
        """Make both configs hold the objects of a prepared resume."""
        arguments = prepared.arguments
        settings = arguments.settings
        self.callbacks = callbacks
        self._parts = _callback_parts(prepared)
        self._has_own_limiter = _was_given_limiter(arguments)
        vars(self.run).update(
            {name: getattr(settings, name) for name in _RUN_FIELDS},
            **storage_arguments(prepared.experiment.folder),
            failure_config=FailureConfig(settings.max_failures, settings.fail_fast),
            stop=arguments.stop,
            callbacks=list(callbacks.loaded),
        )
        vars(self.tune).update(
            {name: getattr(settings, name) for name in _TUNE_FIELDS},
            max_concurrent_trials=settings.max_concurrent_trials or search.concurrency_of(arguments.searcher),
        )
        self.show_search(arguments.searcher, arguments.scheduler)

    def show_search(self, search_alg: object, scheduler: object) -> None:
        """Show the searcher as the user gave it, without what Tune has wrapped it in."""
        searcher = getattr(search_alg, "searcher", search_alg)
        if isinstance(searcher, ConcurrencyLimiter) and not self._has_own_limiter:
            searcher = searcher.searcher
        self.tune.search_alg = searcher
        self.tune.scheduler = scheduler
        self._shown = self._fields()

    def has_callbacks_of(self, prepared: PreparedResume) -> bool:
        """Tell whether the callbacks that are shown will do for a preparation that is not dry."""
        digest = prepared.last.parts.get("callbacks")
        if digest and prepared.request.changes.callbacks is None:
            pickled = prepared.experiment.record.blobs.get(digest, "callbacks")
            if portable.has_ids(pickled):  # without a cluster they were loaded with stand-ins
                return False
        return self._parts == _callback_parts(prepared)

    def refuse_edits(self) -> None:
        """Raise if the user has set a field, which would have no effect."""
        now = self._fields()
        if edited := [name for name in now | self._shown if now.get(name) is not self._shown.get(name)]:
            raise ResumeError(
                f"{', '.join(edited)} was set on the restored Tuner, which only shows its configs. "
                "Pass the change to safe_restore(), as in safe_restore(path, callbacks=..., stop=...)."
            )

    def _fields(self) -> dict[str, object]:
        fields = {f"run_config.{name}": value for name, value in vars(self.run).items()}
        fields |= {f"tune_config.{name}": value for name, value in vars(self.tune).items()}
        for index, callback in enumerate(self.run.callbacks or ()):
            fields[f"run_config.callbacks[{index}]"] = callback
        return fields


def _was_given_limiter(arguments: RunArguments) -> bool:
    """Tell a `ConcurrencyLimiter` of the user's from the one that `max_concurrent_trials` makes."""
    if not search.limiter_of(arguments.searcher):
        return False
    with ignored():  # there is no such file, or it holds a callback that a resume has replaced
        return isinstance(TunerFile(arguments.tuner or b"").tune_config.search_alg, ConcurrencyLimiter)
    return True


def _callback_parts(prepared: PreparedResume) -> list[str | None]:
    return [prepared.last.parts.get(name) for name in ("tuner", "callbacks")]
