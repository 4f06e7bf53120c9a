"""`RegistryCallback`: the one line at launch.

Tune pickles it into `tuner.pkl`, so its name and its state are part of the record format.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, get_args

from pathspec import GitIgnoreSpec
from ray.tune import Callback

from tune_resume._parts import refuse_unpicklable
from tune_resume._ray.support import refuse_ray_client, unsupported
from tune_resume._ray.tuner import param_space_being_saved
from tune_resume._stopping import leaving_on_sigterm, users_handlers
from tune_resume._worker.setup import Metrics
from tune_resume.errors import ResumeError, did_you_mean
from tune_resume.registry import ResumeRegistry


class RegistryCallback(Callback):  # type: ignore[misc]
    """Record an experiment, so that `safe_restore` can resume it from its path alone.

    Args:
        registry: Registrations that are added to this process's, and win over them.
        include: Gitignore patterns of files to record that would be left out.
        exclude: Gitignore patterns of files to leave out.
        metrics: What happens to RLlib custom metrics that cannot be aggregated.
        checkpoint_every_s: How often class trainables without a `checkpoint_frequency` save. None for never.
    """

    _on_resume: Callable[[Any], None] | None = None  # set by `safe_restore`

    def __init__(
        self,
        registry: ResumeRegistry | None = None,
        *,
        include: Sequence[str] = (),
        exclude: Sequence[str] = (),
        metrics: Metrics = "sanitize",
        checkpoint_every_s: float | None = 600,
    ) -> None:
        problems = []
        if registry is not None and not isinstance(registry, ResumeRegistry):
            problems.append(f"registry is a {type(registry).__name__}. Pass a ResumeRegistry, or nothing.")
        if metrics not in get_args(Metrics):
            hint = did_you_mean(str(metrics), get_args(Metrics))
            problems.append(f"metrics={metrics!r} is unknown.{hint} Use 'sanitize', 'raise' or 'off'.")
        is_number = isinstance(checkpoint_every_s, int | float) and not isinstance(checkpoint_every_s, bool)
        if checkpoint_every_s is not None and not (is_number and checkpoint_every_s >= 0):
            problems.append(
                f"checkpoint_every_s={checkpoint_every_s!r} is no duration. Pass seconds, or None."
            )
        self.registry = registry
        self.options = {
            "include": _patterns("include", include, problems),
            "exclude": _patterns("exclude", exclude, problems),
            "metrics": metrics,
            "checkpoint_every_s": checkpoint_every_s,
        }
        if problems:
            raise ResumeError(*problems)
        self._handlers = users_handlers()
        refuse_ray_client()

    def setup(self, *args: Any, **info: Any) -> None:
        try:
            from tune_resume._launch import begin
            from tune_resume._ray.controller import check_supported, is_supervised
            from tune_resume._ray.run import Run
        except ImportError as error:
            if not (error.name or "").startswith("ray"):
                raise
            raise unsupported([str(error)]) from error

        run = Run()
        if is_supervised(run.controller):  # the callback is there twice
            return
        check_supported(run.controller)
        if self._on_resume:
            self._on_resume(run)
        else:
            with leaving_on_sigterm(self._handlers):
                begin(run, self.registry, self.options, self._handlers)

    def __getstate__(self) -> dict[str, Any]:
        refuse_ray_client()
        self._handlers |= users_handlers()  # a Tuner is being built: the last look before Ray drops them
        # Tune would fail on it before `setup` is called, and not say where it is.
        refuse_unpicklable(param_space_being_saved(), "param_space")
        return {name: value for name, value in vars(self).items() if name not in ("_handlers", "_on_resume")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _handlers=users_handlers())


def _patterns(name: str, given: Any, problems: list[str]) -> list[str]:
    try:
        patterns = [given] if isinstance(given, str) else [str(pattern) for pattern in given]
        GitIgnoreSpec.from_lines(patterns)
    except (TypeError, ValueError) as error:
        problems.append(
            f"{name}={given!r} is not a list of gitignore patterns ({error}). Pass one like ['data/*.csv']."
        )
        return []
    return patterns
