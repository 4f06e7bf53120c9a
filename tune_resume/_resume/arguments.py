"""Load the recorded arguments of a resume, and apply changes so that they stay in force at later ones."""

import contextlib
from collections.abc import Collection, Mapping
from dataclasses import replace

from tune_resume._common.nested import leaves, merged, subscripted
from tune_resume._experiment.experiment import Experiment
from tune_resume._pickles.configs import ConfigPickler
from tune_resume._pickles.store import PickleStore
from tune_resume._ray import registry, search, space
from tune_resume._record.folder import Folder
from tune_resume._resume.changes import Changes
from tune_resume._run.arguments import RunArguments
from tune_resume._search.descriptions import Change
from tune_resume.errors import ResumeError, did_you_mean


def load_parts(store: PickleStore, supplied: Mapping[str, object], dry: bool) -> dict[str, object]:
    """Return the `supplied` arguments and the other recorded ones. One error lists all that do not load."""
    parts = dict(supplied)
    errors = []
    for name in sorted(store.digests.keys() - {"registry", *parts}):
        try:
            parts[name] = store.get(name, dry=dry)
        except ResumeError as error:
            errors.append(error)
    if errors:
        raise type(errors[0])(*(problem for error in errors for problem in error.problems))
    return parts


def storage_arguments(folder: Folder) -> dict[str, object]:
    """Return the arguments of `tune.run` or `RunConfig` that put an experiment into `folder`."""
    return {
        "name": folder.name,
        "storage_path": folder.parent.root,
        "storage_filesystem": None if folder.is_local else folder.filesystem,
    }


def describe_changes(changes: Changes, arguments: RunArguments, experiment: Experiment) -> list[Change]:
    """Describe each change, with the value that it had before."""
    settings = arguments.settings
    saved = experiment.tune_state
    before = vars(settings) | {
        "max_concurrent_trials": settings.max_concurrent_trials or search.concurrency_of(arguments.searcher),
        "resources": settings.resources_per_trial,
        "stop": saved and saved.trials[0].stop,
    }
    if experiment.latest:
        earlier = PickleStore(experiment.record.blobs, experiment.latest.parts)
        for name in changes.replacements().keys() & earlier.digests.keys():
            with contextlib.suppress(ResumeError):  # a value that no longer loads can still be replaced
                before[name] = earlier.get(name, dry=True)
    config = experiment.in_order()[0].config if experiment.origin else arguments.param_space
    return changes.describe(before, merged(config, arguments.config))


def apply_changes(
    changes: Changes, arguments: RunArguments, experiment: Experiment, store: PickleStore
) -> RunArguments:
    """Return the arguments with the new settings and overrides, and put those into the store."""
    changes.check_total(experiment, arguments)
    if settings := changes.settings():
        arguments = replace(arguments, settings=replace(arguments.settings, **settings))
        store.put("settings", vars(arguments.settings))
    if changes.config:
        overrides = _checked_overrides(changes.config, arguments, experiment)
        arguments = replace(arguments, config=merged(arguments.config, overrides))
        store.put("config", arguments.config)
    return arguments


def _checked_overrides(
    overrides: Mapping[str, object], arguments: RunArguments, experiment: Experiment
) -> Mapping[str, object]:
    """Return the overrides of the config, for RLlib in this release's spelling. Refuse those that fail."""
    param_space = arguments.param_space
    is_rllib = registry.is_rllib(arguments.trainable)
    config = space.unsearched(param_space)
    searched = [path for path, value in leaves(param_space) if space.is_searched(value)]
    if trials := experiment.in_order():
        pickler = ConfigPickler.for_space(param_space, experiment.record.blobs)
        config, _, sampled = pickler.loads(trials[-1].points[-1].pickled_config, dry=True)
        searched += [tuple(key.split("/")) for key in sampled]  # those of a searcher's own space
    if experiment.origin:  # a fork searches nothing
        param_space = config
        searched = []

    # RLlib reads many keys that `param_space` lacks, and `translate` refuses the others.
    _check_overrides(overrides, searched, known={} if is_rllib else param_space)
    if is_rllib:
        from tune_resume._rllib.overrides import translate

        algorithm = registry.trainable_class(arguments.trainable)
        config = merged(config, arguments.config)
        overrides = translate(algorithm, config, dict(overrides), experiment.carries_whole_state)
        _check_overrides(overrides, searched, known={})  # a synonym may be searched
    return overrides


def _check_overrides(
    overrides: Mapping[str, object], searched: Collection[tuple[object, ...]], known: Collection[object]
) -> None:
    """Refuse overrides at the `searched` paths, and those that look like a misspelling of a `known` key."""
    problems = []
    for path, value in leaves(overrides):
        name = subscripted("config", path)
        if space.is_searched(value):
            problems.append(f"{name} cannot be searched at a resume. Launch a new experiment.")
        elif any(path[: len(other)] == other[: len(path)] for other in searched):
            problems.append(
                f"{name} cannot change at a resume, because it is searched. "
                "Launch a new experiment, or fork one trial and change it there."
            )
        elif len(path) == 1 and path[0] not in known:
            hint = did_you_mean(str(path[0]), map(str, known))
            if hint:
                problems.append(f"{name} is not in param_space, so nothing would read it.{hint}")
    if problems:
        raise ResumeError(*problems)
