"""Act with one trained policy as its env runners did: filters, recurrent state and action scaling."""

import abc
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tune_resume._rllib.hints import ConnectorV2, EpisodeType, Policy, RLModule, TensorStructType
from tune_resume._rllib.internals import has_modules, is_multi_agent
from tune_resume._rllib.loading import internals
from tune_resume._rllib.mapping import agents_of
from tune_resume.errors import ResumeError

ANY_AGENT = object()  # as an `agent_id`: one that is mapped to the policy, or else one whose observations fit


class Agent(abc.ABC):
    """A trained policy that turns the env's observations into its actions, for one episode at a time."""

    policy: Policy | RLModule
    """What `load_policy` returns."""
    observation_space: Any
    """The gymnasium space of the observations that `act` takes."""
    action_space: Any
    """The gymnasium space of the actions that `act` returns."""

    @abc.abstractmethod
    def reset(self) -> None:
        """Forget the episode so far. Call it whenever the env is reset."""

    def act(
        self,
        observation: Any,
        reward: float = 0.0,
        info: dict[str, Any] | None = None,
        *,
        explore: bool = False,
    ) -> Any:
        """Choose the next action.

        Args:
            observation: What the env returned. `load_agent` says which wrappers it must have passed.
            reward: The reward that came with it. Pass it if the model reads it.
            info: The info that came with it. Pass it if the model reads it.
            explore: Whether to explore as in training. The action is deterministic otherwise.

        Returns:
            An action that the env accepts.
        """
        return self._act(observation, reward, info or {}, explore)

    @abc.abstractmethod
    def typical_observation(self) -> tuple[Any, Any] | None: ...  # a mean and a deviation, flattened

    @abc.abstractmethod
    def _act(self, observation: object, reward: float, info: object, explore: bool) -> object: ...


class PlainAgent(Agent):
    """An agent of RLlib's own parts, which takes observations as the env runners got them."""

    agent_id: object = None
    connectors: tuple[list[Any], list[Any]]  # before and after the policy
    on_inputs: Callable[[Any], None] | None = None  # is shown what the connectors give the policy

    def typical_observation(self) -> tuple[Any, Any] | None:
        """Return the mean and the deviation of flattened observations, if a filter has learned them."""
        from gymnasium.spaces import flatdim

        for connector in self.connectors[0]:
            if learned := internals.filter_of(connector, self.agent_id):
                mean, deviation = internals.statistics_of(learned)
                if mean.size == flatdim(self.observation_space):
                    return mean.ravel(), deviation.ravel()
        return None


def agent_for(policy: Policy | RLModule, checkpoint: Path, policy_id: str, agent_id: object) -> PlainAgent:
    """Put a policy inside the kind of agent that its checkpoint needs."""
    if not has_modules(checkpoint):
        return PolicyAgent(policy)

    _, config = internals.read_algorithm(checkpoint)
    pipelines = internals.build_pipelines(checkpoint, config, policy)
    steps = internals.steps_sampled(checkpoint)
    if not is_multi_agent(config):
        return _ModuleAgent(policy, pipelines, steps)

    agents = list(pipelines[0].input_observation_space.spaces)
    if agent_id is None or agent_id is ANY_AGENT:
        mapped = agents_of(policy_id, agents, config)
        if agent_id is ANY_AGENT and not mapped:
            given = pipelines[0].observation_space
            mapped = [agent for agent in agents if given[agent] == policy.observation_space]
        agent_id = next(iter(mapped), None)
    agent_id = next((agent for agent in agents if str(agent) == agent_id), agent_id)  # as a command gives it
    if agent_id not in agents:
        raise ResumeError(f"Say whom the policy {policy_id!r} acts for: agent_id must be one of {agents}.")
    return _MultiModuleAgent(policy, pipelines, steps, policy_id, agent_id)


class PolicyAgent(PlainAgent):
    """An agent of the old stack, where the policy carries its connectors."""

    def __init__(self, policy: Policy) -> None:
        if not policy.agent_connectors:
            raise ResumeError(
                "The policy was trained with enable_connectors=False, so its filters are not stored with it. "
                "Use load_algorithm(...).compute_single_action."
            )
        self.policy = policy
        self.connectors = policy.agent_connectors.connectors, policy.action_connectors.connectors
        self.observation_space = getattr(policy.observation_space, "original_space", policy.observation_space)
        self.action_space = policy.action_space

    def reset(self) -> None:
        self.policy.agent_connectors.reset(internals.OWN_ENV)

    def _act(self, observation: object, reward: float, info: object, explore: bool) -> object:
        observed = internals.observe(self.policy, observation, reward, info)
        if self.on_inputs:
            self.on_inputs(observed.sample_batch)
        return internals.compute_action(self.policy, observed, explore)


class _ModuleAgent(PlainAgent):
    """An agent of the new stack, where connectors read the past from an episode."""

    def __init__(self, module: RLModule, pipelines: list[ConnectorV2], steps: int) -> None:
        self.policy = self._module = module
        module.eval()  # older releases leave dropout on
        self._to_module, self._to_env = pipelines
        self.connectors = self._to_module.connectors, self._to_env.connectors
        self.observation_space = self._to_module.input_observation_space
        self.action_space = self._to_module.input_action_space
        self._steps = steps  # where exploration schedules, such as DQN's, stand
        self.reset()

    def reset(self) -> None:
        self._episode: EpisodeType = None
        self._outputs: dict[str, object] = {}
        self._shared: dict[str, object] = {}

    def _act(self, observation: object, reward: float, info: object, explore: bool) -> object:
        if self._episode is None:
            self._episode = self._begin(observation, info)
        else:
            self._step(observation, self._outputs.pop("actions"), reward, info)

        context = {
            "rl_module": self._module,
            "episodes": [self._episode],
            "shared_data": self._shared,
            "explore": explore,
        }
        batch = self._to_module(batch={}, **context)
        if self.on_inputs:
            self.on_inputs(self._own_part(batch))
        if explore:
            batch = self._module.forward_exploration(batch, t=self._steps)
        else:
            batch = self._module.forward_inference(batch)
        batch = self._to_env(batch=batch, **context)

        self._outputs = {column: self._unbatched(column, values) for column, values in batch.items()}
        return self._outputs.pop("actions_for_env", self._outputs["actions"])

    def _own_part(self, batch: dict[str, object]) -> object:
        return batch

    def _begin(self, observation: object, info: object) -> EpisodeType:
        from ray.rllib.env.single_agent_episode import SingleAgentEpisode

        episode = SingleAgentEpisode(observation_space=self.observation_space, action_space=self.action_space)
        episode.add_env_reset(observation, info)
        return episode

    def _step(self, observation: object, action: object, reward: float, info: object) -> None:
        self._episode.add_env_step(observation, action, reward, info, extra_model_outputs=self._outputs)

    def _unbatched(self, column: str, values: TensorStructType) -> object:
        from ray.rllib.utils.spaces.space_utils import unbatch

        # Actions come as one batch for a vector env, and the rest as lists.
        if column in ("actions", "actions_for_env"):
            values = unbatch(values)
        return values[0]


class _MultiModuleAgent(_ModuleAgent):
    """One agent of a multi-agent run, alone in its episode."""

    def __init__(
        self, module: RLModule, pipelines: list[ConnectorV2], steps: int, module_id: str, agent_id: object
    ) -> None:
        from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule

        super().__init__(module, pipelines, steps)
        self._module_id = module_id
        self.agent_id = agent_id
        self.observation_space = self.observation_space[agent_id]
        self.action_space = self.action_space[agent_id]
        self._module = MultiRLModule()
        self._module.add_module(module_id, module)

    def _own_part(self, batch: dict[str, object]) -> object:
        return batch[self._module_id]

    def _begin(self, observation: object, info: object) -> EpisodeType:
        from ray.rllib.env.multi_agent_episode import MultiAgentEpisode

        episode = MultiAgentEpisode(
            observation_space=dict(self._to_module.input_observation_space.spaces),
            action_space=dict(self._to_module.input_action_space.spaces),
            agent_to_module_mapping_fn=lambda *_: self._module_id,
        )
        episode.add_env_reset(observations={self.agent_id: observation}, infos={self.agent_id: info})
        return episode

    def _step(self, observation: object, action: object, reward: float, info: object) -> None:
        by_agent = ({self.agent_id: value} for value in (observation, action, reward, info))
        self._episode.add_env_step(*by_agent, extra_model_outputs={self.agent_id: self._outputs})

    def _unbatched(self, column: str, values: TensorStructType) -> object:
        return values[0][self.agent_id]
