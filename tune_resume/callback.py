"""`RegistryCallback`: the one line at launch.

Tune pickles it into `tuner.pkl`, so its name and its state are part of the record format.
This module imports only what is public in Ray, so that it loads under a release that lacks the rest.
"""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex, get_args

from pathspec import GitIgnoreSpec
from ray.tune import Callback

from tune_resume._common.containment import Refusal, contained
from tune_resume._ray.contract import explained
from tune_resume._ray.job import refuse_ray_client
from tune_resume._record.attempt import Carried
from tune_resume._rllib.metrics import Mode
from tune_resume._run.signals.grace_period import GracePeriod, seconds_by_signal
from tune_resume._run.signals.handlers import leaving_on_sigterm, users_handlers
from tune_resume.errors import ExperimentInUse, ResumeError, UnsupportedRay, did_you_mean

if TYPE_CHECKING:
    from tune_resume._ray.run import TuneCall
    from tune_resume._record.attempt import Options
    from tune_resume._run.launch import Launch
    from tune_resume.registry import ResumeRegistry

logger = logging.getLogger(__name__)


class RegistryCallback(Callback):  # type: ignore[misc]
    """Record an experiment, so that `safe_restore` can resume it from its path alone.

    Args:
        registry: Registrations that are added to this process's, and win over them.
        include: Gitignore patterns of files to record that would be left out.
        exclude: Gitignore patterns of files to leave out.
        metrics: What happens to RLlib custom metrics that cannot be aggregated.
        checkpoint_every_s: How often class trainables without a `checkpoint_frequency` save. None for never.
        state: "whole" adds to checkpoints what they leave out, so that a resume is exact. "no_buffer"
            leaves out RLlib's replay buffer, and "off" adds nothing.
        keep_all_state: Keep the replay buffer and other large parts of every checkpoint. By default older
            ones give those up, once they take three times the room of the newest one's.
        strict: Fail the launch over anything that would stand in a resume's way, instead of warning.
        save_within_s: How long trials have to save after a signal: seconds for all, or a dict such as
            {"SIGUSR1": 280}. The defaults are 20 for SIGTERM and SIGINT, and 100 for SIGUSR1.

    Raises:
        ResumeError: If an argument cannot be used, with every such argument.
        UnsupportedRay: If it is strict and Ray is connected through Ray Client.
    """

    strict = False  # for stored callbacks that lack it
    _on_resume: Callable[[TuneCall], None] | None = None
    _has_given_up = False

    def __init__(
        self,
        registry: ResumeRegistry | None = None,
        *,
        include: Sequence[str] = (),
        exclude: Sequence[str] = (),
        metrics: Mode = "sanitize",
        checkpoint_every_s: float | None = 600,
        state: Carried = "whole",
        strict: bool = False,
        save_within_s: GracePeriod = None,
        keep_all_state: bool = False,
    ) -> None:
        problems = []
        if registry is not None and not _is_registry(registry):
            problems.append(f"registry is a {type(registry).__name__}. Pass a ResumeRegistry, or nothing.")
        if metrics not in get_args(Mode):
            hint = did_you_mean(str(metrics), get_args(Mode))
            problems.append(f"metrics={metrics!r} is unknown.{hint} Use 'sanitize', 'raise' or 'off'.")
        if state not in get_args(Carried):
            hint = did_you_mean(str(state), get_args(Carried))
            problems.append(f"state={state!r} is unknown.{hint} Use 'whole', 'no_buffer' or 'off'.")
        is_number = isinstance(checkpoint_every_s, int | float) and not isinstance(checkpoint_every_s, bool)
        if checkpoint_every_s is not None and not (is_number and checkpoint_every_s >= 0):
            problems.append(
                f"checkpoint_every_s={checkpoint_every_s!r} is no duration. Pass seconds, or None."
            )
        for name, flag in ("strict", strict), ("keep_all_state", keep_all_state):
            if flag not in (True, False):
                problems.append(f"{name}={flag!r} is neither True nor False. Pass one of those.")
        self.registry, self.strict = registry, bool(strict)
        self.options: Options = {
            "include": _patterns("include", include, problems),
            "exclude": _patterns("exclude", exclude, problems),
            "metrics": metrics,
            "checkpoint_every_s": checkpoint_every_s,
            "state": state,
            "keep_all_state": bool(keep_all_state),
            "save_within_s": seconds_by_signal(save_within_s, problems),
        }
        if problems:
            raise ResumeError(*problems)
        self._handlers = users_handlers()
        if strict:
            refuse_ray_client()

    def setup(self, *args: object, **info: object) -> None:
        """Record the run that is starting, or restore a resume's trials into it. Tune calls this."""
        if self._on_resume:
            if call := _unsupervised_call():
                self._on_resume(call)
            return
        with self._giving_up_on_failure():
            refuse_ray_client()
            call = _unsupervised_call()
            if call and call.was_asked_to_resume:  # trials are restored into callbacks that are set up
                call.controller.after_other_setups(self._go_on)
            elif call:
                with leaving_on_sigterm(self._handlers):
                    self._launch_of(call).record_and_supervise()

    def _go_on(self) -> None:
        """Join a run that Ray itself was asked to resume."""
        with self._giving_up_on_failure(), leaving_on_sigterm(self._handlers):
            from tune_resume._resume.plain import resume_from_journal

            if call := _unsupervised_call():
                launch = self._launch_of(call)
                if not resume_from_journal(launch):
                    launch.record_and_supervise()

    def _launch_of(self, call: TuneCall) -> Launch:
        from tune_resume._run.launch import Launch
        from tune_resume._worker.bundle import Bundle

        bundle = self.registry._bundle if self.registry else Bundle()
        return Launch(call, bundle, self.options, self._handlers, self.strict)

    @contextlib.contextmanager
    def _giving_up_on_failure(self) -> Iterator[None]:
        try:
            yield
        except (Refusal, ExperimentInUse):
            raise
        except Exception as error:
            self._give_up(explained(error))

    @contextlib.contextmanager
    def _resuming(self, restore: Callable[[TuneCall], None]) -> Iterator[None]:
        """Make `setup` call `restore` for a block, and not record a launch."""
        self._on_resume = restore
        try:
            yield
        finally:
            self._on_resume = None

    def _give_up(self, error: ResumeError) -> None:
        if self.strict:
            raise error
        logger.warning("This run is not recorded, and goes on as it would without tune_resume. %s", error)
        logger.debug("The cause:", exc_info=error)
        if self.registry:  # the run may depend on these
            self.registry.apply()

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        try:
            refuse_ray_client()
        except UnsupportedRay as error:  # it is being sent to a server, which may not even have us installed
            if not self._has_given_up:
                self._give_up(error)
            self._has_given_up = True
            return Callback, ()
        return super().__reduce_ex__(protocol)

    def __getstate__(self) -> dict[str, object]:
        self._handlers |= users_handlers()  # a Tuner is being built: the last look before Ray drops them
        _refuse_hopeless_param_space()
        state = {name: value for name, value in vars(self).items() if name not in ("_handlers", "_on_resume")}
        if self.registry:
            with contained("Tune's own tuner.pkl may hold the keys that the registry does"):
                state["registry"] = self.registry._without_secrets()
        return state

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__.update(state, _handlers=users_handlers())
        self.options.setdefault("state", "whole")  # for stored callbacks that lack these
        self.options.setdefault("save_within_s", {})
        self.options.setdefault("keep_all_state", False)


def grace_period_among(callbacks: Sequence[object]) -> dict[str, float]:
    """Return the `save_within_s` that a `RegistryCallback` among these was given, or nothing."""
    return next((one.options["save_within_s"] for one in callbacks if isinstance(one, RegistryCallback)), {})


def _unsupervised_call() -> TuneCall | None:
    """Return the call of `tune.run`, or None if the callback is in it twice and was set up before."""
    from tune_resume._ray.run import TuneCall

    call = TuneCall()
    return None if call.controller.is_supervised else call


def _is_registry(value: object) -> bool:
    from tune_resume.registry import ResumeRegistry

    return isinstance(value, ResumeRegistry)


def _refuse_hopeless_param_space() -> None:
    """Name what does not pickle in `param_space`. Tune would fail before `setup`, and not say where."""
    try:
        from tune_resume._pickles.store import refuse_unsendable
        from tune_resume._ray.tuner import param_space_being_saved

        refuse_unsendable(param_space_being_saved())
    except ResumeError:
        raise
    except Exception:  # this only improves a message
        logger.debug("Cannot look at param_space.", exc_info=True)


def _patterns(name: str, given: Sequence[object], problems: list[str]) -> list[str]:
    try:
        patterns = [given] if isinstance(given, str) else [str(pattern) for pattern in given]
        GitIgnoreSpec.from_lines(patterns)
    except (TypeError, ValueError) as error:
        problems.append(
            f"{name}={given!r} is not a list of gitignore patterns ({error}). Pass one like ['data/*.csv']."
        )
        return []
    return patterns
