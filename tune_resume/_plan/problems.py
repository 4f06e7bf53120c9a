"""What stands in the way of a resume, or would make it differ from an uninterrupted run."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from tune_resume._code.edits import changed_files, changed_files_text
from tune_resume._code.packages import changed_packages, check_compatible
from tune_resume._code.source import Source
from tune_resume._plan.context import LACKING_FILES, lacking_files, unset_variables_text
from tune_resume._plan.experiment import TrialState
from tune_resume._plan.needs import Need, needs_of
from tune_resume._plan.progress import Progress
from tune_resume._record.artifacts import read_index
from tune_resume._record.attempt import Attempt
from tune_resume._record.record import Record
from tune_resume.errors import ResumeError

Level = Literal["problem", "warning", "unverified"]  # a resume is refused over a problem
_ABSOLUTE_PATH = re.compile(r"(~?/|[A-Za-z]:[\\/])[^\n*?{}|$]{2,1000}")
_REQUIREMENT = re.compile(r"[A-Za-z0-9][\w.-]*==[\w.!+-]+")
_RECIPES = "docs/rllib-state.md shows how to keep it."


@dataclass(frozen=True)
class Finding:
    level: Level
    topic: str
    text: str
    items: tuple[str, ...] = ()
    command: str | None = None


def findings(progress: Progress, will_run: bool) -> Iterator[Finding]:
    trials = progress.state.in_order()
    if record := progress.found.record:
        yield from _damage(record)
        yield from _unrecorded_arguments(record.latest)
        yield from _missing_names(record.latest, will_run, has_run=any(trial.rows for trial in trials))
        yield from _packages(record.latest)
        yield from _edits(record)
        yield from _surroundings(record)
    else:
        yield from _without_record(progress.trainable, trials)
    if not progress.is_verified:
        text = "Tune names each trial's checkpoint in a pickle, so the plan is an estimate from the folders."
        yield Finding("unverified", "plan", text)
    yield from (Finding("warning", "state", note) for note in progress.found.notes)
    yield from _lost_paths(trials, record.attempts if record else [])
    yield from _rllib_state(progress, trials)


def _damage(record: Record) -> Iterator[Finding]:
    blobs, last = record.blobs, record.latest
    faults: list[str] = []

    @contextlib.contextmanager
    def noted() -> Iterator[None]:
        try:
            yield
        except ResumeError as error:
            faults.extend(error.problems)

    for name, digest in last.parts.items():
        with noted():
            blobs.get(digest, name)
    for digest in last.sources:
        with noted():
            list(Source.read(digest, blobs).contents(blobs))
    stored = blobs.folder.sizes() if last.artifacts else {}
    for digest in last.artifacts:
        with noted():
            for name, (size, file) in read_index(digest, blobs).items():
                if stored.get(file) != size:
                    raise blobs.damage(file, f"the artifact {name!r}", missing=file not in stored)
    yield from (Finding("problem", "record", fault) for fault in faults)


def _unrecorded_arguments(last: Attempt) -> Iterator[Finding]:
    for name, why in last.unrecorded.items():
        if name == "scheduler":
            text = f"The scheduler was not recorded ({why}), so trials run without one."
            yield Finding("warning", "arguments", text)
        else:
            remedy = "Resume from a script that passes it again, to safe_restore() or resume_or_start()."
            yield Finding("problem", "arguments", f"{name} was not recorded, because {why}. {remedy}")


def _missing_names(last: Attempt, will_run: bool, has_run: bool) -> Iterator[Finding]:
    for need in (Need(*entry.split("/", 1)) for entry in last.unresolved):
        known = last.names.get(need.category, [])
        known = known + last.names.get("gymnasium", []) if need.category == "env" else known
        if need.name in known:  # a resume has registered it since
            continue
        if has_run:
            text = f"The {need.category} {need.name!r} was registered only on the workers. It must be again."
            yield Finding("warning", "names", text)
        else:
            text = need.explain("The experiment", "not recorded", known, "before the resume")
            yield Finding("problem" if will_run else "warning", "names", text)


def _packages(last: Attempt) -> Iterator[Finding]:
    try:
        check_compatible(last)
    except ResumeError as error:
        yield from (Finding("problem", "packages", problem) for problem in error.problems)
    if changed := changed_packages(last):
        items = tuple(f"{name} {old} -> {new or 'not installed'}" for name, (old, new) in changed.items())
        # The line gets pasted into a shell, so a record must not be able to put options or URLs in it.
        pins = list(filter(_REQUIREMENT.fullmatch, (f"{name}=={old}" for name, (old, _) in changed.items())))
        command = shlex.join(["pip", "install", *pins]) if pins else None
        text = "These packages have changed, which may change the results."
        yield Finding("warning", "packages", text, items, command)


def _edits(record: Record) -> Iterator[Finding]:
    with contextlib.suppress(ResumeError):  # reported as damage
        if changed := changed_files(record.latest, record.blobs):
            yield Finding("warning", "source", changed_files_text(changed), tuple(map(str, changed)))


def _surroundings(record: Record) -> Iterator[Finding]:
    if text := unset_variables_text(record.latest.withheld_variables, os.environ):
        yield Finding("warning", "environment", text)
    with contextlib.suppress(ResumeError):  # reported as damage
        if lacking := lacking_files(record.latest, record.blobs):
            yield Finding("warning", "files", LACKING_FILES, tuple(lacking))


def _without_record(trainable: str, trials: list[TrialState]) -> Iterator[Finding]:
    text = (
        "There is no record, so nothing tells which code and packages it ran, whether its pickles load, "
        "how many trials are left to create, or whether it still runs. A resume records it."
    )
    yield Finding("unverified", "record", text)
    configs = [trial.config for trial in trials if _is_rllibs(trial.config)]
    needs = dict.fromkeys([Need("trainable", trainable), *(n for c in configs for n in needs_of(c))])
    text = "The resuming process must register these names, unless RLlib or gymnasium knows them."
    yield Finding("unverified", "names", text, tuple(f"{need.category} {need.name!r}" for need in needs))


def _lost_paths(trials: list[TrialState], attempts: list[Attempt]) -> Iterator[Finding]:
    paths = dict.fromkeys(pair for trial in trials for pair in _paths_in(_config_of(trial), ()))
    # A trial that has not reported since an override still shows the old value.
    replaced = {change.partition(" -> ")[0] for attempt in attempts for change in attempt.changes}
    lost = tuple(
        f"{'.'.join(keys)} = {path}"
        for keys, path in paths
        if f"config[{'/'.join(keys)}]: {path!r}" not in replaced
        and not os.path.exists(os.path.expanduser(path))
    )
    if lost:
        text = "These paths in the config do not exist on this machine. If they have moved, use config=."
        yield Finding("warning", "paths", text, lost)


def _paths_in(value: Any, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    if isinstance(value, str) and _ABSOLUTE_PATH.fullmatch(value):
        yield keys, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _paths_in(item, (*keys, key))
    elif isinstance(value, list):
        for item in value:
            yield from _paths_in(item, keys)


def _rllib_state(progress: Progress, trials: list[TrialState]) -> Iterator[Finding]:
    is_rllib = progress.latest.rllib if progress.latest else any(_is_rllibs(t.config) for t in trials)
    if not is_rllib:
        return
    name = progress.trainable
    if any(_loses_buffer(name, trial) for trial in trials):
        text = f"Unless {name} saves it itself, the replay buffer is not in the checkpoints and starts empty."
        yield Finding("warning", "replay buffer", f"{text} {_RECIPES}")
    if any(_config_of(trial).get("env_task_fn") not in (None, -1) for trial in trials):
        text = f"Unless {name} saves it itself, the task that env_task_fn has set goes back to the first one."
        yield Finding("warning", "curriculum", f"{text} {_RECIPES}")


def _loses_buffer(trainable: str, trial: TrialState) -> bool:
    config = _config_of(trial)
    buffer = config.get("replay_buffer_config", trainable in ("DQN", "SAC"))
    if not buffer or (isinstance(buffer, dict) and buffer.get("no_local_replay_buffer")):
        return False
    if any("buffer" in name for name in trial.points[-1].files):  # a subclass saves it
        return False
    is_new_stack = config.get("enable_env_runner_and_connector_v2")  # which ignores the flag
    return bool(is_new_stack) or not config.get("store_buffer_in_checkpoints")


def _config_of(trial: TrialState) -> dict[str, Any]:
    """Results hold the config as it ran: with overrides, and with RLlib's defaults."""
    reported = trial.last_result.get("config")
    return trial.config | reported if isinstance(reported, dict) else trial.config


def _is_rllibs(config: Mapping[str, Any]) -> bool:
    return "env" in config
