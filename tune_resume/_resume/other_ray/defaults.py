"""Find the defaults of an older RLlib that stand in a resume's way."""

from collections.abc import Collection

from tune_resume._common.nested import merged
from tune_resume._environment.packages import other_ray
from tune_resume._pickles.configs import ConfigPickler
from tune_resume._ray import registry, space
from tune_resume._resume.preparation import PreparedResume
from tune_resume._rllib import defaults
from tune_resume._rllib.hints import AlgorithmConfig
from tune_resume._rllib.internals import build_config


def rejected_defaults(prepared: PreparedResume) -> dict[str, object]:
    """Return the settings that the user has not chosen and that this Ray rejects, with their values."""
    if not (prepared.last.run.rllib and prepared.will_run and other_ray(prepared.last)):
        return {}
    arguments = prepared.arguments
    settings = space.unsearched(arguments.param_space)
    if plans := prepared.plan.trials:
        pickler = ConfigPickler.for_space(arguments.param_space, prepared.store.blobs)
        settings, _, _ = pickler.loads(plans[0].point.pickled_config)
    settings = merged(settings, arguments.config)
    cls = registry.trainable_class(arguments.trainable)

    def without(keys: Collection[str]) -> AlgorithmConfig:
        return build_config(cls, {key: value for key, value in settings.items() if key not in keys})

    unchosen = defaults.recorded_defaults(prepared.experiment.record.attempts) - arguments.config.keys()
    return {key: settings[key] for key in defaults.rejected_defaults(cls, settings, unchosen, without)}
