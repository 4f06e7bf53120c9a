"""This module fills in the parts of an attempt that a launch and a resume both record."""

import platform
import sys
import uuid
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from tune_resume._code import artifacts
from tune_resume._code.invocation import invocation
from tune_resume._code.usage.imports import script_imports
from tune_resume._common.containment import contained, obstacle
from tune_resume._common.durations import seconds_in
from tune_resume._environment.packages import installed
from tune_resume._experiment.experiment import Experiment
from tune_resume._experiment.tune_state import is_state_file
from tune_resume._integrations.mlflow.store import stores_of
from tune_resume._pickles.portable import may_hold_references
from tune_resume._pickles.store import PickleStore
from tune_resume._ray.registry import is_rllib, trainable_class
from tune_resume._ray.run import TuneCall
from tune_resume._record.attempt import Attempt, RunSummary, Software
from tune_resume._run.arguments import RunArguments
from tune_resume._search.descriptions import describe, describe_space, searched_paths
from tune_resume._search.stopping import stop_limits
from tune_resume._worker.registrations import Registrations

# The `uid` of each attempt of this process. It is global because it must outlive their sessions.
made_here: set[str] = set()


def next_attempt(experiment: Experiment, store: PickleStore) -> Attempt:
    """Return the next attempt, with the fields that every kind has in common."""
    last = experiment.latest
    uid = uuid.uuid4().hex
    made_here.add(uid)
    return Attempt(
        number=experiment.record.next_number(),
        uid=uid,
        software=_software(last or Attempt()),
        invocation="" if last else invocation(),
        recording=last.recording if last else uuid.uuid4().hex,
        parts=store.digests,
        unrecorded=store.unrecorded,
        first_entry=experiment.last_entry + 1,
        superseded=list(filter(is_state_file, experiment.folder.names())),
    )


def _software(last: Attempt) -> Software:
    packages = installed()
    imports = last.software.script_imports
    with contained("A resume may not notice that a package which the script imports is missing"):
        imports = script_imports(imports)
    return Software(
        python=platform.python_version(),
        packages={name: package.version for name, package in packages.items()},
        package_modules={name: package.modules for name, package in packages.items()},
        package_origins={name: origin for name, package in packages.items() if (origin := package.origin)},
        script_imports=imports,
    )


def describe_attempt(call: TuneCall, experiment: Experiment, store: PickleStore) -> Attempt:
    """Return the next attempt, with what Tune was given."""
    last = experiment.latest or Attempt()
    return replace(
        next_attempt(experiment, store),
        run=_summary_of(call),
        state_file=call.controller.tunes.experiment_state_file_name,
        named=last.named,
        mlflow_stores=last.mlflow_stores | stores_of(call.controller.callbacks),
    )


def _summary_of(call: TuneCall) -> RunSummary:
    arguments = RunArguments.of(call.arguments())
    settings = arguments.settings
    return RunSummary(
        trainable=call.spec["run"],
        rllib=is_rllib(arguments.trainable),
        metric=str(settings.metric or ""),
        mode=settings.mode or "",
        total_trials=int(min(call.controller.search_alg.total_samples, sys.maxsize)),
        checkpoint_frequency=int(getattr(settings.checkpoint_config, "checkpoint_frequency", 0) or 0),
        space=describe_space(arguments.param_space),
        searched=searched_paths(arguments.param_space),
        defaults=_defaults_in(arguments),
        stop=describe(arguments.stop),
        stop_limits=stop_limits(arguments.stop),
        time_budget_s=seconds_in(settings.time_budget_s) or 0.0,
    )


def _defaults_in(arguments: RunArguments) -> list[str]:
    if not is_rllib(arguments.trainable):
        return []
    from tune_resume._rllib.defaults import defaults_among  # which other trainables need not import

    return defaults_among(trainable_class(arguments.trainable), arguments.param_space)


def worth_recording(registrations: Registrations, trainable: object, name: str) -> Registrations:
    """Leave out the trainables that Tune itself has registered, for this experiment and for earlier ones."""
    kept = {}
    for (category, key), data in registrations.entries.items():
        if category == "trainable":
            is_tunes = not isinstance(trainable, str) if key == name else may_hold_references(data)
            if is_tunes:
                continue
        kept[category, key] = data
    return Registrations(kept)


def store_artifacts(store: PickleStore, last: Attempt) -> tuple[dict[str, str], dict[str, str]]:
    """Store the artifacts that new pickles and modules use. Returns an attempt's `artifacts` and `places`."""
    stored = dict(last.artifacts)
    for digest in sorted(artifacts.used_by(store.blobs.unsaved.values()) - stored.keys()):
        try:
            artifacts.store(digest, store.blobs)
            stored[digest] = ""
        except Exception as error:
            obstacle(
                f"{artifacts.handles[digest]!r} is not stored, so a resume needs it in its place: {error}"
            )

    new = {place: digest for place, digest in artifacts.places.items() if digest in stored}
    modules = {place.partition(":")[0] for place in new}  # they were imported anew, so older places are void
    stored = {digest: "" if place.partition(":")[0] in modules else place for digest, place in stored.items()}
    return stored, last.places | new


def artifact_origins(stored: Mapping[str, str]) -> list[Path]:
    """Return the paths of stored artifacts, which the source need not hold again."""
    handles = artifacts.handles
    return [Path(getattr(handles[digest], "origin", "")) for digest in stored if digest in handles]
