"""Act with one trained policy as its env runners did: filters, recurrent state and action scaling."""

import abc
from pathlib import Path
from typing import Any

from tune_resume._rllib.hints import ConnectorV2, EpisodeType, Policy, RLModule, TensorStructType
from tune_resume._rllib.internals import has_modules, is_multi_agent
from tune_resume._rllib.loading import internals
from tune_resume._rllib.mapping import agents_of
from tune_resume.errors import ResumeError


class Agent(abc.ABC):
    """A trained policy that turns the env's observations into its actions, for one episode at a time."""

    policy: Policy | RLModule
    """What `load_policy` returns."""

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
            observation: What the env returned, unchanged.
            reward: The reward that came with it. Pass it if the model reads it.
            info: The info that came with it. Pass it if the model reads it.
            explore: Whether to explore as in training. The action is deterministic otherwise.

        Returns:
            An action that the env accepts.
        """
        return self._act(observation, reward, info or {}, explore)

    @abc.abstractmethod
    def _act(self, observation: object, reward: float, info: object, explore: bool) -> object: ...


def agent_for(checkpoint: Path, folder: Path, agent_id: object) -> Agent:
    """Build the policy in `folder`, inside the kind of agent that its checkpoint needs."""
    policy = internals.build_policy(folder)
    if not has_modules(checkpoint):
        return _PolicyAgent(policy)

    _, config = internals.read_algorithm(checkpoint)
    pipelines = internals.build_pipelines(checkpoint, config, policy)
    steps = internals.steps_sampled(checkpoint)
    if not is_multi_agent(config):
        return _ModuleAgent(policy, pipelines, steps)

    agents = list(pipelines[0].input_observation_space.spaces)
    if agent_id is None:
        agent_id = next(iter(agents_of(folder.name, agents, config)), None)
    if agent_id not in agents:
        raise ResumeError(f"Say whom the policy {folder.name!r} acts for: agent_id must be one of {agents}.")
    return _MultiModuleAgent(policy, pipelines, steps, folder.name, agent_id)


class _PolicyAgent(Agent):
    """An agent of the old stack, where the policy carries its connectors."""

    def __init__(self, policy: Policy) -> None:
        if not policy.agent_connectors:
            raise ResumeError(
                "The policy was trained with enable_connectors=False, so its filters are not stored with it. "
                "Use load_algorithm(...).compute_single_action."
            )
        self.policy = policy

    def reset(self) -> None:
        self.policy.agent_connectors.reset(internals.OWN_ENV)

    def _act(self, observation: object, reward: float, info: object, explore: bool) -> object:
        return internals.compute_action(self.policy, observation, reward, info, explore)


class _ModuleAgent(Agent):
    """An agent of the new stack, where connectors read the past from an episode."""

    def __init__(self, module: RLModule, pipelines: list[ConnectorV2], steps: int) -> None:
        self.policy = self._module = module
        self._to_module, self._to_env = pipelines
        self._observation_space = self._to_module.input_observation_space
        self._action_space = self._to_module.input_action_space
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
        if explore:
            batch = self._module.forward_exploration(batch, t=self._steps)
        else:
            batch = self._module.forward_inference(batch)
        batch = self._to_env(batch=batch, **context)

        self._outputs = {column: self._unbatched(column, values) for column, values in batch.items()}
        return self._outputs.pop("actions_for_env", self._outputs["actions"])

    def _begin(self, observation: object, info: object) -> EpisodeType:
        from ray.rllib.env.single_agent_episode import SingleAgentEpisode

        episode = SingleAgentEpisode(
            observation_space=self._observation_space, action_space=self._action_space
        )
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
        self._agent_id = agent_id
        self._module = MultiRLModule()
        self._module.add_module(module_id, module)

    def _begin(self, observation: object, info: object) -> EpisodeType:
        from ray.rllib.env.multi_agent_episode import MultiAgentEpisode

        episode = MultiAgentEpisode(
            observation_space=dict(self._observation_space.spaces),
            action_space=dict(self._action_space.spaces),
            agent_to_module_mapping_fn=lambda *_: self._module_id,
        )
        episode.add_env_reset(observations={self._agent_id: observation}, infos={self._agent_id: info})
        return episode

    def _step(self, observation: object, action: object, reward: float, info: object) -> None:
        by_agent = ({self._agent_id: value} for value in (observation, action, reward, info))
        self._episode.add_env_step(*by_agent, extra_model_outputs={self._agent_id: self._outputs})

    def _unbatched(self, column: str, values: TensorStructType) -> object:
        return values[0][self._agent_id]
