"""`RegistryCallback`: the one line at launch.

Tune pickles it into `tuner.pkl`, so its name and its state are part of the record format.
This module imports only what is public in Ray, so that it loads under a release that lacks the rest.
"""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, SupportsIndex, get_args

from pathspec import GitIgnoreSpec
from ray.tune import Callback

from tune_resume._common.containment import Refusal, contained
from tune_resume._common.durations import seconds_in
from tune_resume._ray.contract import explained
from tune_resume._ray.job import refuse_ray_client
from tune_resume._record.attempt import Carried, default_options
from tune_resume._rllib.metrics import Mode
from tune_resume._run import command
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

    The callback works under `Tuner` and `tune.run`. If it cannot record something, it warns and the run
    goes on.

    It also looks for common mistakes. It names an object in `param_space` that does not pickle, and warns
    of an env or a model that nobody has registered. It warns of a stopping key that the first result lacks.
    If that key is a near miss, such as `training_iterations`, and nothing else would end a class trainable,
    the experiment stops with a `ResumeError`.

    Example:
        ```python
        run_config = tune.RunConfig(name="exp", callbacks=[RegistryCallback(exclude=["videos/"])])
        tune.Tuner("PPO", param_space=config, run_config=run_config).fit()
        ```

    Args:
        registry: Registrations to record besides those of this process. They win where names clash.
        include: Gitignore patterns of files to record that would be left out. They are relative to the
            script's folder or to the top of the project.
        exclude: Gitignore patterns of files to leave out. They win over `include`.
        metrics: What happens to a custom metric that RLlib cannot aggregate. "sanitize" leaves it out with
            a warning, "raise" fails the trial, and "off" passes it to RLlib as it is.
        checkpoint_every_s: The seconds between checkpoints, for a class trainable without a
            `checkpoint_frequency` and a `resumable` loop without `every`. Only the newest two of these
            checkpoints are kept. They do not count for `num_to_keep` or as the best. None turns them off.
        state: "whole" adds to each checkpoint the state that it leaves out, so that a resume is exact.
            "no_buffer" does the same without RLlib's replay buffer, and "off" adds nothing.
        strict: Fail the launch, instead of warning, over anything that would stand in the way of a resume.
        save_within_s: How long trials have to save after a signal, as seconds or a `timedelta`. Give one
            value for all signals, or a dict such as `{"SIGUSR1": 280}`. The defaults are 20 for SIGTERM and
            SIGINT, and 100 for SIGUSR1. If several signals come, the earliest deadline counts.
        keep_all_state: Keep the replay buffer and the other large parts of every checkpoint. By default,
            older checkpoints lose those once they take three times the room of the newest checkpoint's.
        stalled_after: How long a trial may report nothing, as seconds, a `timedelta` or a text such as "30m".
            Its stacks are then written into its failure, and it goes on from its last checkpoint. After
            three retries from one checkpoint, a stall counts for `max_failures`. None sets no limit.

    Raises:
        ResumeError: If any argument cannot be used. The error lists them all.
        UnsupportedRay: If `strict` is set and Ray is connected through Ray Client.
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
        stalled_after: float | timedelta | str | None = None,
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
        if stalled_after is not None and not seconds_in(stalled_after):
            problems.append(
                f"stalled_after={stalled_after!r} is no duration. Pass one such as '30m', or None."
            )
        for name, flag in ("strict", strict), ("keep_all_state", keep_all_state):
            if flag not in (True, False):
                problems.append(f"{name}={flag!r} is neither True nor False. Pass one of those.")

        self.registry = registry
        self.strict = bool(strict) or command.current.is_strict
        self.options: Options = {
            "include": _patterns("include", include, problems),
            "exclude": _patterns("exclude", exclude, problems),
            "metrics": metrics,
            "checkpoint_every_s": checkpoint_every_s,
            "state": state,
            "keep_all_state": bool(keep_all_state),
            "save_within_s": seconds_by_signal(save_within_s, problems),
            "stalled_after": seconds_in(stalled_after),
        }
        self.options |= command.current.options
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
                call.controller.after_other_setups(self._join_rays_resume)
            elif call:
                with leaving_on_sigterm(self._handlers):
                    self._launch_of(call).record_and_supervise()

    def _join_rays_resume(self) -> None:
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
        _refuse_unsendable_param_space()
        state = {name: value for name, value in vars(self).items() if name not in ("_handlers", "_on_resume")}
        if self.registry:
            with contained("Tune's own tuner.pkl may hold the keys that the registry does"):
                state["registry"] = self.registry._without_secrets()
        return state

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__.update(state, _handlers=users_handlers())
        self.options = default_options() | self.options  # a stored callback may lack some


def changeable_options(callbacks: Sequence[object]) -> dict[str, object]:
    """Return the options that a resume takes from its last `RegistryCallback`, and not from the record."""
    options: dict[str, object] = {}
    for callback in callbacks:
        if isinstance(callback, RegistryCallback):
            options["stalled_after"] = callback.options["stalled_after"]
            if seconds := callback.options["save_within_s"]:
                options["save_within_s"] = seconds
    return options


def _unsupervised_call() -> TuneCall | None:
    """Return the call of `tune.run`, or None if the callback is in it twice and was set up before."""
    from tune_resume._ray.run import TuneCall

    call = TuneCall()
    return None if call.controller.is_supervised else call


def _is_registry(value: object) -> bool:
    from tune_resume.registry import ResumeRegistry

    return isinstance(value, ResumeRegistry)


def _refuse_unsendable_param_space() -> None:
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
    """Return the argument `name` as a list of gitignore patterns, or add its fault to `problems`."""
    try:
        patterns = [given] if isinstance(given, str) else [str(pattern) for pattern in given]
        GitIgnoreSpec.from_lines(patterns)
    except (TypeError, ValueError) as error:
        problems.append(
            f"{name}={given!r} is not a list of gitignore patterns ({error}). Pass one like ['data/*.csv']."
        )
        return []
    return patterns
