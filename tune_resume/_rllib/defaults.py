"""Tell the user's settings from RLlib's defaults, and find the old defaults that this release rejects.

A stored config has every default of the release that made it. So each attempt records which of its settings
were defaults, and only those are ever replaced.
"""

import logging
from collections.abc import Callable, Collection, Iterable, Mapping

from tune_resume._common import generators
from tune_resume._common.containment import ignored
from tune_resume._common.wording import without_addresses
from tune_resume._record.attempt import Attempt
from tune_resume._rllib import warm
from tune_resume._rllib.hints import Algorithm, AlgorithmConfig
from tune_resume._rllib.internals import build_config
from tune_resume._rllib.loading.internals import fit_this_process
from tune_resume._rllib.overrides import is_same

logger = logging.getLogger(__name__)

_MOST = 3  # defaults that are replaced together


def defaults_among(cls: type[Algorithm], settings: Mapping[str, object]) -> list[str]:
    """Return the keys of the settings that have this release's default."""
    with ignored(), generators.kept():
        usual = build_config(cls, {}).to_dict()
        return [key for key, value in settings.items() if key in usual and is_same(usual[key], value)]
    return []


def recorded_defaults(attempts: Iterable[Attempt]) -> set[str]:
    """Return the keys of the settings that the user has not chosen."""
    return {key for attempt in attempts for key in attempt.run.defaults}


def rejected_defaults(
    cls: type[Algorithm],
    settings: Mapping[str, object],
    defaults: Collection[str],
    without: Callable[[Collection[str]], AlgorithmConfig],
) -> list[str]:
    """Return the fewest old `defaults` without which the algorithm builds here. It may be none.

    Args:
        without: Makes the config of `settings`, in which some keys have this release's default.
    """
    outdated = sorted((settings.keys() & defaults) - {*defaults_among(cls, settings)})
    if not outdated:
        return []

    objections = {frozenset[str](): _objection(cls, without, ())}
    waiting = [frozenset[str]()]
    for dropped in waiting:
        if objections[dropped] is None:
            return sorted(dropped)
        for more in (dropped | {key} for key in outdated):
            if more not in objections and len(more) <= _MOST:
                objections[more] = _objection(cls, without, more)
                if objections[more] != objections[dropped]:  # otherwise that key is not the cause
                    waiting.append(more)
    return []


def _objection(
    cls: type[Algorithm], without: Callable[[Collection[str]], AlgorithmConfig], keys: Collection[str]
) -> str | None:
    """Build the algorithm, since RLlib reads some settings only then. Return why that fails, if it does."""
    try:
        with generators.kept(), warm.suspended():
            config = without(keys)
            fit_this_process(config)
            cls(config=config).stop()
    except Exception as error:
        return without_addresses(repr(error))
    return None


def replacement_of(rejected: Mapping[str, object]) -> str:
    """Return the line that says which defaults are replaced."""
    values = ", ".join(f"{key}={value!r}" for key, value in rejected.items())
    return f"This Ray rejects {values}, which you have not set. It uses its own default instead."


def without_rejected(
    cls: type[Algorithm], config: AlgorithmConfig, defaults: Collection[str]
) -> AlgorithmConfig:
    """Return a checkpoint's config, with this release's defaults in place of those that it rejects."""

    def without(keys: Collection[str]) -> AlgorithmConfig:
        changed = config.copy(copy_frozen=False)
        usual = vars(build_config(cls, {}))
        for key in keys:
            del vars(changed)[key]
        vars(changed).update({key: usual[key] for key in keys if key in usual})
        return changed

    rejected = rejected_defaults(cls, vars(config), defaults, without)
    if rejected:
        logger.warning("%s", replacement_of({key: vars(config)[key] for key in rejected}))
    return without(rejected)
