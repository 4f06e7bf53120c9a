"""The arguments of a resume: loading the recorded ones, and applying changes so that they stay in force."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace

from tune_resume._common.nested import leaves, merged
from tune_resume._experiment.experiment import Experiment
from tune_resume._pickles.configs import ConfigPickler
from tune_resume._pickles.store import PickleStore
from tune_resume._ray import registry, search, space
from tune_resume._resume.changes import Changes
from tune_resume._run.arguments import RunArguments
from tune_resume._search.descriptions import Change
from tune_resume.errors import ResumeError


def load_parts(store: PickleStore, at_hand: Mapping[str, object], dry: bool) -> dict[str, object]:
    """Return the arguments `at_hand` with the other recorded ones. Raises for all that do not load."""
    parts, errors = dict(at_hand), []
    for name in sorted(store.digests.keys() - {"registry", *parts}):
        try:
            parts[name] = store.get(name, dry=dry)
        except ResumeError as error:
            errors.append(error)
    if errors:
        raise type(errors[0])(*(problem for error in errors for problem in error.problems))
    return parts


def describe_changes(changes: Changes, arguments: RunArguments, experiment: Experiment) -> list[Change]:
    """Describe each change, with the value that it had before."""
    settings, saved = arguments.settings, experiment.tune_state
    before = vars(settings) | {
        "max_concurrent_trials": settings.max_concurrent_trials or search.concurrency_of(arguments.searcher),
        "resources": settings.resources_per_trial,
        "stop": saved and saved.trials[0].stop,
    }
    if experiment.latest:
        earlier = PickleStore(experiment.record.blobs, experiment.latest.parts)
        for name in changes.replacements().keys() & earlier.digests.keys():
            with contextlib.suppress(ResumeError):  # a thing that no longer loads can still be replaced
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
        overrides = _checked_overrides(changes, arguments, experiment)
        arguments = replace(arguments, config=merged(arguments.config, overrides))
        store.put("config", arguments.config)
    return arguments


def _checked_overrides(
    changes: Changes, arguments: RunArguments, experiment: Experiment
) -> Mapping[str, object]:
    param_space, is_rllib = arguments.param_space, registry.is_rllib(arguments.trainable)
    config, sampled = space.unsearched(param_space), dict[str, object]()
    for trial in experiment.in_order()[-1:]:
        pickler = ConfigPickler(space.resolvers_of(param_space), experiment.record.blobs)
        config, _, sampled = pickler.loads(trial.points[-1].pickled_config, dry=True)
    searched = [path for path, value in leaves(param_space) if space.is_searched(value)]
    searched += [tuple(key.split("/")) for key in sampled]  # those of a searcher's own space
    if experiment.origin:  # a fork searches nothing
        param_space, searched = config, []
    changes.check_config(param_space, searched, is_rllib)
    if is_rllib:
        from tune_resume._rllib.overrides import translate

        algorithm, config = registry.trainable_class(arguments.trainable), merged(config, arguments.config)
        spelled = translate(algorithm, config, dict(changes.config or {}), experiment.carries_whole_state)
        changes = replace(changes, config=spelled)
        changes.check_config(param_space, searched, is_rllib)  # a synonym may be searched
    return changes.config or {}
