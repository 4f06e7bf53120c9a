"""Where an env runner of either API stack keeps its envs and its episodes in flight."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tune_resume._rllib.hints import Env, EnvRunner
from tune_resume._rllib.state.internals import is_a
from tune_resume._state.kinds import is_in_cluster


@dataclass
class EnvProcess:
    """The variables of gymnasium's loop in an env's own process. It is the owner of the state there."""

    env: Env
    autoreset: bool
    observation: object


def async_envs_of(runner: Any) -> Env | None:
    """Return a runner's vector env, without its wrappers, if its envs have processes of their own."""
    vector = getattr(envs_of(runner)[0], "unwrapped", None)
    return vector if is_a(vector, "AsyncVectorEnv") else None


def envs_of(runner: Any) -> tuple[Env | None, list[Env]]:
    """Return a new-stack runner's vector env, and the single envs that any runner steps in its process."""
    if isinstance(runner, EnvProcess):
        return None, [runner.env]
    if is_a(runner, "RolloutWorker"):
        envs = runner.async_env.get_sub_environments() if runner.async_env else []
        return None, [env for env in envs if not is_in_cluster(type(env))]
    vector = vars(runner).get("env") if is_a(runner, "EnvRunner") else None
    return vector, list(getattr(getattr(vector, "unwrapped", None), "envs", []))


def layers_of(env: Env) -> list[Any]:
    """Return an env's wrappers, from the outside in, and then the env itself."""
    layers = [env]
    while True:
        inner = map(getattr(layers[-1], "__dict__", {}).get, ("env", "par_env", "aec_env"))
        layer = next((found for found in inner if hasattr(type(found), "step")), None)
        if layer is None or any(layer is outer for outer in layers):
            return layers
        layers.append(layer)


def set_first_seed(runner: EnvRunner, seed: int) -> None:
    """Change the seed with which a seeded new-stack runner resets its envs first."""
    if vars(runner).get("_seed") is not None:
        runner._seed = seed


def pending_outputs(runner: EnvRunner) -> list[object]:
    """Return what an old-stack sampler's last step has produced and its generator has yet to yield."""
    sampler = vars(runner).get("sampler")
    if sampler is None:
        return []
    if "_env_runner_obj" not in vars(sampler):
        raise ValueError("without connectors, the sampler keeps its episodes in a generator")
    variables = inspect.getgeneratorlocals(sampler._env_runner)
    outputs = list(variables.get("outputs", []))
    for index, output in enumerate(outputs):
        if output is variables.get("o"):  # the one that was yielded last
            return outputs[index + 1 :]
    return outputs


def set_pending_outputs(runner: EnvRunner, outputs: list[object]) -> None:
    """Have an old-stack sampler yield these outputs before it takes its next step."""

    def run(outputs: list[object]) -> Iterator[object]:  # `pending_outputs` reads RLlib's variable names
        while True:
            for o in outputs:  # noqa: UP028
                yield o
            outputs = runner.sampler._env_runner_obj.step()

    if outputs:
        runner.sampler._env_runner = run(outputs)
