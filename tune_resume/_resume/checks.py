"""The reasons to refuse a resume before any trial starts. Each check returns its warnings."""

from __future__ import annotations

import contextlib
from typing import Any

from ray.tune.experiment import Experiment

from tune_resume._code.packages import changed_packages, check_compatible
from tune_resume._pickles.store import cannot_load, remedy
from tune_resume._plan.plan import Plan
from tune_resume._plan.reading import Survey
from tune_resume._ray import registry as tune_registry
from tune_resume._ray import resources, search
from tune_resume._record.artifacts import read_index
from tune_resume._record.blobs import Blobs
from tune_resume._record.record import Record
from tune_resume._resume.course import Course
from tune_resume._run import space
from tune_resume._run import trial_events as facts
from tune_resume._worker import names as _names
from tune_resume.errors import MissingRegistration, ResumeError

_RESOURCE_SAMPLES = 50

Configs = dict[str, dict[str, Any]]  # by who has them, for messages


def check_machine(record: Record) -> list[str]:
    last, blobs = record.latest, record.blobs
    check_compatible(last)
    stored = blobs.folder.sizes() if last.artifacts else {}
    for digest in last.artifacts:
        for name, (size, file) in read_index(digest, blobs).items():
            if stored.get(file) != size:
                raise blobs.damage(file, f"the artifact {name!r}", missing=file not in stored)
    if not (changed := changed_packages(last)):
        return []
    rows = {"package": ("recorded", "installed"), **changed}
    table = (f"  {name:<24} {old:<14} {new or '-'}" for name, (old, new) in rows.items())
    return ["\n".join(["These packages have changed, which may change the results:", *table])]


def check_given(found: Survey, given: dict[str, Any], passed: dict[str, Any]) -> list[str]:
    """What was not recorded must be given, and what is passed must be this experiment's."""
    last, problems, notes = found.record and found.record.latest, [], []
    for name, why in last.unrecorded.items() if last else ():
        if name == "scheduler" and name not in given:
            notes.append(f"The scheduler was not recorded ({why}), so trials run without one.")
        elif name not in given:
            problems.append(f"{name} was not recorded, because {why}. {remedy(name)}")
    ran = last.trainable if last else found.ray_state and found.ray_state.trials[0].trainable
    if "trainable" in passed and (name := Experiment.get_trainable_name(passed["trainable"])) != ran:
        problems.append(
            f"The experiment ran the trainable {ran!r}, not {name!r}. Pass the same one, or none."
        )
    if "param_space" in passed and last:
        now = space.describe_space(passed["param_space"])
        changed = "\n".join(space.differences(last.space, now))
        if now.keys() != last.space.keys():
            problems.append(
                f"param_space has other keys than the recorded one:\n{changed}\n"
                "Pass the same one, or change values with config=."
            )
        elif changed:
            notes.append(f"param_space differs from the recorded one. Only new trials use it:\n{changed}")
    if problems:
        raise ResumeError(*problems)
    return notes


def configs_to_run(
    found: Survey, plan: Plan, course: Course, arguments: dict[str, Any], blobs: Blobs
) -> Configs:
    """Every trial's config must load, as finished ones are in the results."""
    param_space, overrides = arguments["param_space"], arguments.get("config") or {}
    pickles, configs, problems = facts.Configs(space.resolvers_of(param_space), blobs), {}, []
    for trial in plan.trials:
        try:
            config = pickles.loads(trial.point.pickled_config, dry=True)[0]
        except Exception as error:
            problems.append(str(cannot_load("An object in the trials' configs", error)))
            continue
        if trial.runs:
            configs[f"Trial {trial.trial.name}"] = space.merged(config, overrides)
    if problems:
        raise MissingRegistration(*dict.fromkeys(problems))
    total = search.count_trials(arguments["searcher"], param_space, arguments["settings"]["num_samples"])
    if total > len(plan.trials) and (not found.state.closed or course.reopens_search):
        configs["A new trial"] = space.merged(param_space, overrides)
    return configs


def check_names(found: Survey, trainable: Any, configs: Configs) -> list[str]:
    missing = _names.missing_at_resume(trainable, configs, str(found.experiment))
    has_run = any(trial.rows for trial in found.state.trials.values())
    excused = found.record.latest.unresolved if found.record and has_run else []
    if problems := [problem for need, problem in missing.items() if str(need) not in excused]:
        raise MissingRegistration(*problems)
    return [
        f"Only the workers registered the {n.category} {n.name!r} at launch. They must again."
        for n in missing
    ]


def resource_needs(arguments: dict[str, Any], configs: Configs) -> dict[str, float]:
    if not configs or "resources" in arguments:
        return resources.largest_needs([arguments["resources"]] if configs else [])
    cls, requests = tune_registry.trainable_class(arguments["trainable"]), []
    for config in list(configs.values())[:_RESOURCE_SAMPLES]:
        with contextlib.suppress(Exception):  # a new trial's config lacks its searched values here
            own = cls.default_resource_request(space.unsearched(config))
            requests.append(own or arguments["settings"].get("resources_per_trial"))
    return resources.largest_needs(requests)
