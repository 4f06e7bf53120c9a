"""The problems that only a resuming process can see: in what it is passed, loads and has registered."""

import logging
from collections.abc import Iterator, Mapping

import ray
from ray import tune

from tune_resume._common.containment import ignored
from tune_resume._common.nested import merged
from tune_resume._common.wording import option, spelled
from tune_resume._experiment.experiment import Experiment
from tune_resume._pickles.configs import ConfigPickler
from tune_resume._pickles.store import cannot_load
from tune_resume._plan.plan import Plan
from tune_resume._plan.problems import Problem, missing_name
from tune_resume._ray import job, registry, resources, search, space
from tune_resume._run.arguments import RunArguments
from tune_resume._search.descriptions import describe_space, differences
from tune_resume._worker import names
from tune_resume.errors import MissingRegistration, ResumeError

logger = logging.getLogger(__name__)

_RESOURCE_SAMPLES = 50

Configs = dict[str, dict[str, object]]  # by the subject of a message, such as "Trial train_00000"


def foreign_arguments(experiment: Experiment, passed: Mapping[str, object]) -> Iterator[Problem]:
    """Yield the ways in which a passed `trainable` or `param_space` is not this experiment's."""
    if "trainable" in passed:
        ran = experiment.trainable
        name = tune.Experiment.get_trainable_name(passed["trainable"])
        if name != ran:
            text = f"The experiment ran the trainable {ran!r}, not {name!r}. Pass the same one, or none."
            yield Problem("problem", "arguments", text)

    param_space = passed.get("param_space")
    if experiment.latest and isinstance(param_space, Mapping):
        before = experiment.latest.run.space
        now = describe_space(param_space)
        changed = "\n".join(f"  {change}" for change in differences(before, now))
        if now.keys() != before.keys():
            text = (
                f"param_space has other keys than the recorded one:\n{changed}\n"
                f"Pass the same one, or change values with {option('config')}."
            )
            yield Problem("problem", "arguments", text)
        elif changed:
            text = f"param_space differs from the recorded one. Only new trials use it:\n{changed}"
            yield Problem("warning", "arguments", text)


def configs_to_run(
    experiment: Experiment, plan: Plan, arguments: RunArguments, is_searching: bool
) -> Configs:
    """Return the configs that will run. Every trial's must load, as finished ones are in the results."""
    pickler = ConfigPickler.for_space(arguments.param_space, experiment.record.blobs)
    configs = {}
    faults = []
    for trial in plan.trials:
        try:
            config, _, _ = pickler.loads(trial.point.pickled_config, dry=True)
        except Exception as error:
            faults.append(str(cannot_load("An object in the trials' configs", error)))
            continue
        if trial.runs:
            configs[f"Trial {trial.trial.name}"] = merged(config, arguments.config)
    if faults:
        raise MissingRegistration(*dict.fromkeys(faults))

    total = search.count_trials(arguments.searcher, arguments.param_space, arguments.settings.num_samples)
    if total > len(plan.trials) and is_searching:
        configs["A new trial"] = merged(arguments.param_space, arguments.config)
    return configs


def missing_names(experiment: Experiment, trainable: object, configs: Configs) -> list[Problem]:
    """Return a problem for each name in the configs that is not registered."""
    missing = names.missing_at_resume(trainable, configs, str(experiment.folder))
    return [missing_name(experiment, need, refusal) for need, refusal in missing.items()]


def resource_needs(arguments: RunArguments, configs: Configs) -> dict[str, float]:
    """Return the most of each resource that one trial needs."""
    if not configs:
        return {}
    requests = []
    if arguments.resources is not None:
        requests.append(arguments.resources)
    else:
        cls = registry.trainable_class(arguments.trainable)
        for config in list(configs.values())[:_RESOURCE_SAMPLES]:
            with ignored():  # a new trial's config lacks its searched values here
                own = cls.default_resource_request(space.unsearched(config))
                requests.append(own or arguments.settings.resources_per_trial)

    needs: dict[str, float] = {}
    for request in requests:
        for name, amount in resources.as_request(request).required_resources.items():
            needs[name] = max(amount, needs.get(name, 0))
    return needs


def shortage(needs: Mapping[str, float]) -> str:
    """Describe the needs that the cluster is too small for, as in "4 CPU (there is 2)", or return ""."""
    total = ray.cluster_resources()
    return " and ".join(
        f"{amount:g} {name} (there is {total.get(name, 0):g})"
        for name, amount in needs.items()
        if amount > total.get(name, 0)
    )


def check_fit(needs: dict[str, float], is_rllib: bool) -> None:
    """Refuse trials that a local Ray can never fit, for which Tune would wait for ever."""
    lacking = shortage(needs)
    if not lacking:
        return
    if is_rllib:
        less = spelled(
            "safe_restore(path, config={'num_env_runners': 0, 'num_gpus': 0})",
            "--config num_env_runners=0 --config num_gpus=0",
        )
    else:
        less = spelled("safe_restore(path, resources={'cpu': 1, 'gpu': 0})", "--resources cpu=1")
    remedy = f"Ask for less, as with {less}."
    if job.is_local_instance():
        raise ResumeError(f"A trial needs {lacking}, and this local Ray instance cannot grow. {remedy}")
    logger.warning("A trial needs %s. It waits until the cluster grows. %s", lacking, remedy)
