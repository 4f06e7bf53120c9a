"""The findings that only `doctor` reports.

A resume finds its problems by loading the pickles. `doctor` loads none, so it estimates the same problems
from the JSON files. It also warns of what a resume cannot know to be wrong, such as a path that has moved.
"""

import contextlib
import os
import re
from collections.abc import Iterator

from tune_resume._checkpoints.state_files import MANIFEST, manifest_of
from tune_resume._common.named import described, how_to_make
from tune_resume._common.wording import option
from tune_resume._environment.withholding import secrets_of
from tune_resume._experiment.experiment import Experiment
from tune_resume._experiment.trial import TrialState
from tune_resume._plan.lacking_secrets import lacking_secrets
from tune_resume._plan.needs import Need, needs_of, when_to_register
from tune_resume._plan.problems import Problem, missing_name, unset_variables
from tune_resume._record.attempt import Attempt
from tune_resume.errors import DamagedRecord

_ABSOLUTE_PATH = re.compile(r"(~?/|[A-Za-z]:[\\/])[^\n*?{}|$]{2,1000}")
_SEE = "docs/guides/rllib-state.md says more."


def advice_on(experiment: Experiment, will_run: bool) -> Iterator[Problem]:
    """Yield the advice. `will_run` says whether a resume has any trial to run."""
    trials = experiment.in_order()
    if last := experiment.latest:
        yield from _unresolved_names(experiment, last, will_run)
        yield from _environment(experiment, last, will_run)
        if last.named and will_run:
            text = f"A resume is refused without {described(last.named)}. {how_to_make()}"
            yield Problem("warning", "actors", text)
    else:
        yield from _without_record(experiment.trainable, trials)

    if experiment.tune_state:
        text = "Tune names each trial's checkpoint in a pickle, so the plan is an estimate from the folders."
        yield Problem("unverified", "plan", text)
    yield from _lost_paths(trials, experiment.record.attempts)
    is_rllib = last.run.rllib if last else any("env" in trial.config for trial in trials)
    if is_rllib:
        yield from _rllib_state(experiment, trials)


def _environment(experiment: Experiment, last: Attempt, will_run: bool) -> Iterator[Problem]:
    secrets = secrets_of(last, experiment.folder)
    settled = {*os.environ, *secrets.values}  # the variables that need no further warning
    if will_run and not last.loop:  # a loop's script supplies its own secrets
        points = [trial.points[-1] for trial in experiment.in_order() if not trial.has_finished]
        yield from lacking_secrets(experiment, secrets, points)
        settled.update(last.environment.needed_variables)
    yield from unset_variables(last.environment.withheld_variables, settled)


def _unresolved_names(experiment: Experiment, last: Attempt, will_run: bool) -> Iterator[Problem]:
    for entry in last.unresolved:
        need = Need(*entry.split("/", 1))
        known = last.names.get(need.category, [])
        if need.category == "env":
            known = known + last.names.get("gymnasium", [])
        if need.name not in known:  # else a resume has registered it since
            refusal = need.explain("The experiment", "not recorded", known, when_to_register())
            problem = missing_name(experiment, need, refusal)
            yield problem if will_run else Problem("warning", problem.topic, problem.text)


def _without_record(trainable: str, trials: list[TrialState]) -> Iterator[Problem]:
    text = (
        "There is no record, so nothing tells which code and packages it ran, whether its pickles load, "
        "how many trials are left to create, or whether it still runs. A resume records it."
    )
    yield Problem("unverified", "record", text)

    needs = [Need("trainable", trainable)]
    for trial in trials:
        if "env" in trial.config:
            needs += needs_of(trial.config)
    names = tuple(f"{need.category} {need.name!r}" for need in dict.fromkeys(needs))
    text = "The resuming process must register these names, unless RLlib or gymnasium knows them."
    yield Problem("unverified", "names", text, names)


def _lost_paths(trials: list[TrialState], attempts: list[Attempt]) -> Iterator[Problem]:
    paths = dict.fromkeys(pair for trial in trials for pair in _paths_in(_config_of(trial), ()))
    changes = [change for attempt in attempts for change in attempt.requested.changes]
    lost = []
    for keys, path in paths:
        # A trial that has not reported since an override still shows the old value.
        is_overridden = any(change.startswith(f"config[{'/'.join(keys)}]: {path!r} ") for change in changes)
        if not is_overridden and not os.path.exists(os.path.expanduser(path)):
            lost.append(f"{'.'.join(keys)} = {path}")
    if lost:
        text = "These paths in the config do not exist on this machine."
        yield Problem("warning", "paths", f"{text} If they have moved, use {option('config')}.", tuple(lost))


def _paths_in(value: object, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield each absolute path in a config, with the keys that lead to it."""
    if isinstance(value, str) and _ABSOLUTE_PATH.fullmatch(value):
        yield keys, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _paths_in(item, (*keys, key))
    elif isinstance(value, list):
        for item in value:
            yield from _paths_in(item, keys)


def _rllib_state(experiment: Experiment, trials: list[TrialState]) -> Iterator[Problem]:
    """Yield warnings of the parts of an algorithm's state that its checkpoints lack."""
    name = experiment.trainable
    state_option = experiment.latest.options["state"] if experiment.latest else "off"
    not_carried: list[str] = []
    partial = []  # the trials whose checkpoints hold only what RLlib saves
    for trial in trials:
        point = trial.points[-1]
        if point.checkpoint and MANIFEST in point.files:
            with contextlib.suppress(DamagedRecord):  # the plan passes such a checkpoint over, and says so
                not_carried += map(str, manifest_of(experiment.folder / point.checkpoint).not_carried)
        elif point.checkpoint:
            partial.append(trial)
    if state_option == "off":
        partial = trials

    if not_carried:
        lines = tuple(dict.fromkeys(not_carried))
        yield Problem("warning", "state", f"Checkpoints lack a part of the state. {_SEE}", lines)
    if partial:
        text = "Checkpoints hold only what RLlib saves, so a resume from them is not exact."
        yield Problem("warning", "state", f"{text} {_SEE}")
    without_buffer = partial if state_option == "whole" else trials
    if any(_loses_buffer(name, trial) for trial in without_buffer):
        text = f"Unless {name} saves it itself, the replay buffer is not in the checkpoints and starts empty."
        yield Problem("warning", "replay buffer", f"{text} {_SEE}")
    if any(_config_of(trial).get("env_task_fn") not in (None, -1) for trial in partial):
        text = f"Unless {name} saves it itself, the task that env_task_fn has set goes back to the first one."
        yield Problem("warning", "curriculum", f"{text} {_SEE}")


def _loses_buffer(trainable: str, trial: TrialState) -> bool:
    """Tell whether the trial has a replay buffer that RLlib's own checkpoint leaves out."""
    config = _config_of(trial)
    buffer = config.get("replay_buffer_config", trainable in ("DQN", "SAC"))
    if not buffer or (isinstance(buffer, dict) and buffer.get("no_local_replay_buffer")):
        return False
    if any("buffer" in name for name in trial.points[-1].files):  # a subclass saves it
        return False
    is_new_stack = config.get("enable_env_runner_and_connector_v2")  # which ignores the flag
    return bool(is_new_stack) or not config.get("store_buffer_in_checkpoints")


def _config_of(trial: TrialState) -> dict[str, object]:
    """Return the config as it ran. Results hold it with the overrides and with RLlib's defaults."""
    reported = trial.last_row.values.get("config")
    return trial.config | reported if isinstance(reported, dict) else trial.config
