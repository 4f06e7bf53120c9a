"""Act with one trained policy as its env runners did: filters, recurrent state and action scaling."""

from __future__ import annotations

import abc
from pathlib import Path
from typing import Any

from tune_resume._rllib.loading import internals as rllib_loading
from tune_resume.errors import ResumeError


class Agent(abc.ABC):
    """Turns the env's observations into actions that the env accepts, one episode at a time."""

    policy: Any
    """The `Policy` or `RLModule` inside."""

    @abc.abstractmethod
    def reset(self) -> None:
        """Forget the episode so far. Call it whenever the env is reset."""

    @abc.abstractmethod
    def act(
        self,
        observation: Any,
        reward: float = 0.0,
        info: dict[str, Any] | None = None,
        *,
        explore: bool = False,
    ) -> Any:
        """The next action. `reward` and `info` came with `observation`; pass them if the model reads them."""


def build_agent(checkpoint: Path, folder: Path, agent_id: Any) -> Agent:
    policy = rllib_loading.build_policy(folder)
    if not rllib_loading.has_modules(checkpoint):
        return _PolicyAgent(policy)
    _, config = rllib_loading.read_algorithm(checkpoint)
    before, after = rllib_loading.build_pipelines(checkpoint, config)
    steps = rllib_loading.steps_sampled(checkpoint)
    if not rllib_loading.is_multi_agent(config):
        return _ModuleAgent(policy, before, after, steps)
    agents = list(before.input_observation_space.spaces)
    if agent_id is None:
        agent_id = next(iter(rllib_loading.agents_of(folder.name, agents, config)), None)
    if agent_id not in agents:
        raise ResumeError(f"Say whom the policy {folder.name!r} acts for: agent_id must be one of {agents}.")
    return _TeamModuleAgent(policy, before, after, steps, folder.name, agent_id)


class _PolicyAgent(Agent):
    """The old stack, where the policy carries its connectors."""

    def __init__(self, policy: Any) -> None:
        if not policy.agent_connectors:
            raise ResumeError(
                "The policy was trained with enable_connectors=False, so its filters are not stored with it. "
                "Use load_algorithm(...).compute_single_action."
            )
        self.policy = policy

    def reset(self) -> None:
        self.policy.agent_connectors.reset(rllib_loading.OWN_ENV)

    def act(
        self,
        observation: Any,
        reward: float = 0.0,
        info: dict[str, Any] | None = None,
        *,
        explore: bool = False,
    ) -> Any:
        return rllib_loading.act_through_connectors(self.policy, observation, reward, info or {}, explore)


class _ModuleAgent(Agent):
    """The new stack, where connectors read the past from an episode."""

    def __init__(self, module: Any, before: Any, after: Any, steps: int) -> None:
        self.policy = self._module = module
        self._before, self._after = before, after
        self._steps = steps  # where exploration schedules, such as DQN's, stand
        self.reset()

    def reset(self) -> None:
        self._episode: Any = None
        self._outputs: dict[str, Any] = {}
        self._shared: dict[str, Any] = {}

    def act(
        self,
        observation: Any,
        reward: float = 0.0,
        info: dict[str, Any] | None = None,
        *,
        explore: bool = False,
    ) -> Any:
        if self._episode is None:
            self._episode = self._begin(observation, info or {})
        else:
            self._step(observation, self._outputs.pop("actions"), reward, info or {})
        context = {
            "rl_module": self._module,
            "episodes": [self._episode],
            "explore": explore,
            "shared_data": self._shared,
        }
        batch = self._before(batch={}, **context)
        if explore:
            batch = self._module.forward_exploration(batch, t=self._steps)
        else:
            batch = self._module.forward_inference(batch)
        batch = self._after(batch=batch, **context)
        self._outputs = {column: self._own(column, values) for column, values in batch.items()}
        return self._outputs.pop("actions_for_env", self._outputs["actions"])

    def _begin(self, observation: Any, info: dict[str, Any]) -> Any:
        from ray.rllib.env.single_agent_episode import SingleAgentEpisode

        episode = SingleAgentEpisode(
            observation_space=self._before.input_observation_space,
            action_space=self._before.input_action_space,
        )
        episode.add_env_reset(observation, info)
        return episode

    def _step(self, observation: Any, action: Any, reward: float, info: dict[str, Any]) -> None:
        self._episode.add_env_step(observation, action, reward, info, extra_model_outputs=self._outputs)

    def _own(self, column: str, values: Any) -> Any:
        from ray.rllib.utils.spaces.space_utils import unbatch

        # Actions come as one batch for a vector env, and the rest as lists.
        return (unbatch(values) if column in ("actions", "actions_for_env") else values)[0]


class _TeamModuleAgent(_ModuleAgent):
    """One agent of a multi-agent run, alone in its episode."""

    def __init__(
        self, module: Any, before: Any, after: Any, steps: int, module_id: str, agent_id: Any
    ) -> None:
        from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule

        super().__init__(module, before, after, steps)
        self._module_id, self._id = module_id, agent_id
        self._module = MultiRLModule()
        self._module.add_module(module_id, module)

    def _begin(self, observation: Any, info: dict[str, Any]) -> Any:
        from ray.rllib.env.multi_agent_episode import MultiAgentEpisode

        episode = MultiAgentEpisode(
            observation_space=dict(self._before.input_observation_space.spaces),
            action_space=dict(self._before.input_action_space.spaces),
            agent_to_module_mapping_fn=lambda *_: self._module_id,
        )
        episode.add_env_reset(observations={self._id: observation}, infos={self._id: info})
        return episode

    def _step(self, observation: Any, action: Any, reward: float, info: dict[str, Any]) -> None:
        by_agent = ({self._id: value} for value in (observation, action, reward, info))
        self._episode.add_env_step(*by_agent, extra_model_outputs={self._id: self._outputs})

    def _own(self, column: str, values: Any) -> Any:
        return values[0][self._id]
