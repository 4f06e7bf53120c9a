"""A resume's arguments in the form that a `Tuner` takes them, for the user to look at."""

from collections.abc import Iterator

from ray import tune
from ray.tune.search import ConcurrencyLimiter

from tune_resume._pickles import portable
from tune_resume._ray import search
from tune_resume._ray.tuner import FailureConfig, RunConfig, TunerFile
from tune_resume._resume.callbacks import Callbacks
from tune_resume._resume.preparation import PreparedResume
from tune_resume._run.arguments import RunArguments
from tune_resume.errors import ResumeError

_OF_THE_RUN = ("checkpoint_config", "sync_config", "verbose", "log_to_file", "progress_reporter")
_OF_THE_SEARCH = (
    *("metric", "mode", "num_samples", "time_budget_s", "reuse_actors"),
    *("trial_name_creator", "trial_dirname_creator"),
)


class Configs:
    """The `RunConfig` and the `TuneConfig` of a resume. They stay the same objects as it runs."""

    def __init__(self, prepared: PreparedResume, callbacks: Callbacks) -> None:
        self.run, self.tune = RunConfig(), tune.TuneConfig()
        self.show(prepared, callbacks)

    def show(self, prepared: PreparedResume, callbacks: Callbacks) -> None:
        """Make them hold a preparation's own objects."""
        arguments, folder = prepared.arguments, prepared.experiment.folder
        settings, self.callbacks = arguments.settings, callbacks
        self._parts = _callback_parts(prepared)
        self._has_own_limiter = _was_given_limiter(arguments)
        vars(self.run).update(
            {name: getattr(settings, name) for name in _OF_THE_RUN},
            name=folder.name,
            storage_path=folder.parent.root,
            storage_filesystem=None if folder.is_local else folder.filesystem,
            failure_config=FailureConfig(settings.max_failures, settings.fail_fast),
            stop=arguments.stop,
            callbacks=list(callbacks.loaded),
        )
        vars(self.tune).update(
            {name: getattr(settings, name) for name in _OF_THE_SEARCH},
            max_concurrent_trials=settings.max_concurrent_trials or search.concurrency_of(arguments.searcher),
        )
        self.show_search(arguments.searcher, arguments.scheduler)

    def show_search(self, search_alg: object, scheduler: object) -> None:
        """Show the searcher as the user gave it, without what Tune has wrapped it in."""
        searcher = getattr(search_alg, "searcher", search_alg)
        if isinstance(searcher, ConcurrencyLimiter) and not self._has_own_limiter:
            searcher = searcher.searcher
        self.tune.search_alg, self.tune.scheduler = searcher, scheduler
        self._shown = dict(self._values())

    def has_callbacks_of(self, prepared: PreparedResume) -> bool:
        """Tell whether the callbacks that are shown will do for a preparation that is not dry."""
        digest, blobs = prepared.last.parts.get("callbacks"), prepared.experiment.record.blobs
        is_recorded = digest and prepared.request.changes.callbacks is None
        needs_cluster = is_recorded and portable.has_ids(blobs.get(str(digest), "callbacks"))
        return self._parts == _callback_parts(prepared) and not needs_cluster

    def refuse_edits(self) -> None:
        """Raise if the user has set a field, which would have no effect."""
        now = dict(self._values())
        if edited := [name for name in now | self._shown if now.get(name) is not self._shown.get(name)]:
            raise ResumeError(
                f"{', '.join(edited)} was set on the restored Tuner, which only shows its configs. "
                "Pass the change to safe_restore(), as in safe_restore(path, callbacks=..., stop=...)."
            )

    def _values(self) -> Iterator[tuple[str, object]]:
        yield from ((f"run_config.{name}", value) for name, value in vars(self.run).items())
        yield from ((f"tune_config.{name}", value) for name, value in vars(self.tune).items())
        yield from ((f"run_config.callbacks[{n}]", each) for n, each in enumerate(self.run.callbacks or ()))


def _was_given_limiter(arguments: RunArguments) -> bool:
    """Tell a `ConcurrencyLimiter` of the user's from the one that `max_concurrent_trials` makes."""
    if not search.limiter_of(arguments.searcher):
        return False
    try:
        return isinstance(TunerFile(arguments.tuner or b"").tune_config.search_alg, ConcurrencyLimiter)
    except Exception:  # there is no such file, or it holds a callback that a resume has replaced
        return True


def _callback_parts(prepared: PreparedResume) -> list[str | None]:
    return [prepared.last.parts.get(name) for name in ("tuner", "callbacks")]
