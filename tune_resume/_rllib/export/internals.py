"""RLlib's connectors repeated in torch, and the greedy choice of a policy, on either API stack."""

import contextlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy
import torch
from gymnasium import spaces

from tune_resume._rllib.export import numpy_code
from tune_resume._rllib.export.memory import Memory
from tune_resume._rllib.export.tensors import Nest, constant, flattened, joined, mapped, named, standardized
from tune_resume._rllib.hints import Policy, RLModule, Tensor
from tune_resume._rllib.loading.acting import PlainAgent
from tune_resume._rllib.loading.internals import filter_of, statistics_of

# These only move and reshape data on the way to and from the policy, which `choose` does itself.
_PLUMBING = frozenset(
    "AddObservationsFromEpisodesToBatch AddTimeDimToBatchAndZeroPad AddStatesFromEpisodesToBatch "  # noqa: SIM905
    "AgentToModuleMapping BatchIndividualItems NumpyToTensor WriteObservationsToEpisodes GetActions "
    "TensorToNumpy UnBatchToIndividualItems ModuleToAgentUnmapping RemoveSingleTsTimeRankFromBatch "
    "ListifyDataForVectorEnv StateBufferConnector ViewRequirementAgentConnector ImmutableActionsConnector "
    "ConvertToNumpyConnector ClipRewardAgentConnector".split()
)
_CHOSEN = "chosen"  # the source in a `Memory` of the policy's action, before it is scaled


@dataclass(frozen=True)
class _Use:
    """One connector, as it acts for an agent."""

    connector: Any
    agent: PlainAgent
    memory: Memory
    name: str  # for what it remembers

    def own(self, space: Any) -> Any:
        return space if self.agent.agent_id is None else space[self.agent.agent_id]


def through_connector(connector: Any, value: Nest, agent: PlainAgent, memory: Memory, name: str) -> Nest:
    """Return what a connector makes of a batch of observations or of actions."""
    kind = _kind_of(connector)
    if kind in _PLUMBING:
        return value
    if kind not in _CONNECTORS:
        raise NotImplementedError("its code works on RLlib's episodes or batches, which cannot be traced")
    return _CONNECTORS[kind](_Use(connector, agent, memory, name), value)


def _kind_of(connector: object) -> str:
    """Return the name of the class whose code a connector runs, or "" if that is not RLlib's."""
    owner = next(cls for cls in type(connector).__mro__ if vars(cls).keys() & {"__call__", "transform"})
    return owner.__name__.lstrip("_") if owner.__module__.startswith("ray.rllib.connectors.") else ""


def _filter(use: _Use, observation: Nest) -> Nest:
    from ray.rllib.utils.numpy import SMALL_NUMBER

    found = filter_of(use.connector, use.agent.agent_id)
    mean, deviation = statistics_of(found)
    values = standardized(observation, mean * found.demean, deviation + SMALL_NUMBER if found.destd else 1.0)
    if found.clip:
        values = values.clamp(-found.clip, found.clip)
    return values.to(observation.dtype)


def _flatten(use: _Use, observation: Nest) -> Nest:
    agents = use.connector._agent_ids
    if agents is not None and use.agent.agent_id not in agents:
        return observation
    return flattened(observation, use.own(use.connector._input_obs_base_struct))


def _stack_frames(use: _Use, observation: Nest) -> Nest:
    space = use.own(use.connector.input_observation_space)
    frames = use.memory.latest(use.name, observation, use.connector.num_frames, _zeros(space))
    return torch.cat(frames, dim=-1)


def _add_past(use: _Use, observation: Nest) -> Nest:
    connector = use.connector
    parts = {connector.ORIG_OBS_KEY: observation}
    if count := connector.n_prev_actions:
        none = numpy.zeros(spaces.flatdim(use.agent.action_space))
        past = use.memory.recall(f"{use.name}.actions", none, count, source=f"coded {_CHOSEN}")
        parts[connector.PREV_ACTIONS_KEY] = joined(past)
    if count := connector.n_prev_rewards:
        past = use.memory.latest(f"{use.name}.rewards", use.memory.reward(), count, 0.0)
        parts[connector.PREV_REWARDS_KEY] = joined(past)
    return parts


def _users_preprocessor(use: _Use, observation: Nest) -> Nest:
    takes_episode = use.connector.preprocess.__code__.co_argcount > 2
    return numpy_code.on_each(lambda one: use.connector.preprocess(one, *[None] * takes_episode), observation)


def _preprocess(preprocessor: Any, observation: Nest) -> Nest:
    kind = type(preprocessor).__name__
    if kind in ("DictFlatteningPreprocessor", "TupleFlatteningPreprocessor"):
        parts = [observation[key] for key in sorted(observation)] if "Dict" in kind else observation
        return joined(map(_preprocess, preprocessor.preprocessors, parts))
    if kind == "OneHotPreprocessor":
        return flattened(observation, preprocessor._obs_space, is_gymnasiums=True)
    if kind == "AtariRamPreprocessor":  # which RLlib gives to any box of 128 numbers
        return (observation.float() - 128) / 128
    if kind == "NoPreprocessor":
        return observation
    raise NotImplementedError(f"its {kind} cannot be traced")


def _bound(action: Nest, space: Any, scales: bool) -> Nest:
    """Do as RLlib's `unsquash_action` does, or if not `scales`, as its `clip_action`."""
    parts = named(space, "")

    def bound(name: str, values: Tensor) -> Tensor:
        box = parts[name]
        if not isinstance(box, spaces.Box) or (scales and not box.is_bounded()):
            return values
        low = constant(box.low)
        high = constant(box.high)
        if scales and box.dtype.kind != "f":
            return low + values
        if scales:
            values = low + (values + 1.0) * (high - low) / 2.0
        return torch.minimum(torch.maximum(values, low), high)

    return mapped(bound, action)


def _scale_or_clip(use: _Use, action: Nest) -> Nest:
    if use.connector.normalize_actions or use.connector.clip_actions:
        return _bound(action, use.agent.action_space, use.connector.normalize_actions)
    return action


_CONNECTORS: dict[str, Callable[[_Use, Nest], Nest]] = {
    "MeanStdFilter": _filter,
    "FlattenObservations": _flatten,
    "FrameStacking": _stack_frames,
    "PrevActionsPrevRewards": _add_past,
    "ObservationPreprocessor": _users_preprocessor,
    "SingleAgentObservationPreprocessor": _users_preprocessor,
    "NormalizeAndClipActions": _scale_or_clip,
    "MeanStdObservationFilterAgentConnector": _filter,
    "ObsPreprocessorConnector": lambda use, observation: _preprocess(
        use.connector._preprocessor, observation
    ),
    "NormalizeActionsConnector": lambda use, action: _bound(action, use.agent.action_space, scales=True),
    "ClipActionsConnector": lambda use, action: _bound(action, use.agent.action_space, scales=False),
}


def _zeros(space: Any) -> Any:
    return numpy.zeros(space.shape, space.dtype)


def unchecked_distributions() -> contextlib.AbstractContextManager[object]:
    """Keep torch's distributions from checking their arguments, which is a branch on a tensor's values."""
    return mock.patch.object(torch.distributions.Distribution, "_validate_args", False)


def network_of(policy: Policy | RLModule) -> torch.nn.Module:
    """Return the torch module that holds a policy's weights."""
    return policy if isinstance(policy, torch.nn.Module) else policy.model


def choose(agent: PlainAgent, observation: Nest, memory: Memory) -> Nest:
    """Return the policy's greedy action, before it is scaled."""
    if isinstance(agent.policy, torch.nn.Module):
        action = _choose_with_module(agent.policy, observation, memory)
        memory.keep(f"coded {_CHOSEN}", flattened(action, agent.action_space))
        return action
    return _choose_with_policy(agent, observation, memory)


def _choose_with_module(module: RLModule, observation: Nest, memory: Memory) -> Nest:
    batch = {"obs": observation}
    if module.is_stateful():
        first = module.get_initial_state()
        batch = mapped(lambda _, values: values.unsqueeze(1), batch)  # a sequence of one step
        batch["state_in"] = mapped(lambda name, value: memory.recall(name, value)[0], first, "policy")

    outputs = module.forward_inference(batch)
    action = outputs.get("actions")
    if action is None:
        distribution = module.get_inference_action_dist_cls().from_logits(outputs["action_dist_inputs"])
        action = distribution.to_deterministic().sample()

    if module.is_stateful():
        mapped(memory.keep, outputs["state_out"], "policy")
        action = mapped(lambda _, values: values.squeeze(1), action)
    return action


def _choose_with_policy(agent: PlainAgent, observation: Nest, memory: Memory) -> Nest:
    policy = agent.policy
    views = _Views(agent, observation, memory)
    names = [name for name in policy.view_requirements if name.startswith("state_in_")]
    states = [views[name] for name in names]
    lengths = torch.ones(memory.size, dtype=torch.long) if states else None

    # RLlib ends by counting the batch, which would fix its size, and by leaving torch.
    owner = next(cls for cls in type(policy).__mro__ if "_compute_action_helper" in vars(cls))
    in_torch = {"convert_to_numpy": lambda outputs: outputs, "len": lambda _: 0}
    with (
        mock.patch.dict(vars(sys.modules[owner.__module__]), in_torch),
        mock.patch.object(policy, "extra_action_out", lambda *_: {}),  # which only training needs
    ):
        action, states, _ = policy._compute_action_helper(views, states, lengths, False, 0)

    for index, state in enumerate(states):
        memory.keep(f"state_out_{index}", state)
    memory.keep(_CHOSEN, joined(part for _, part in sorted(named(action, "").items())))
    return action


class _Views(dict[str, Any]):
    """The inputs of an old-stack model. Each is made when it is read, so the file asks for no more."""

    is_training = False

    def __init__(self, agent: PlainAgent, observation: Nest, memory: Memory) -> None:
        super().__init__(is_training=False)
        self._agent = agent
        self._observation = observation
        self._memory = memory

    def copy(self) -> "_Views":
        views = _Views(self._agent, self._observation, self._memory)
        views.update(self)
        return views

    def __missing__(self, name: str) -> Nest:
        view = self._agent.policy.view_requirements[name]
        column = view.data_col or name
        shifts = list(map(int, view.shift_arr))
        if column == "obs" and shifts == [0]:
            return self._observation

        if column == "obs":
            values = self._memory.latest(name, self._observation, 1 - min(shifts))
        else:
            values = [*self._past(name, column, -min(shifts)), None]
        chosen = [values[shift - 1] for shift in shifts]
        return torch.stack(chosen, dim=1) if len(chosen) > 1 else chosen[0]

    def _past(self, name: str, column: str, count: int) -> list[Tensor]:
        from ray.rllib.utils.spaces.space_utils import flatten_to_single_ndarray

        if column == "rewards":
            return self._memory.latest(name, self._reward(), count, 0.0)
        if column == "actions":
            none = flatten_to_single_ndarray(mapped(lambda _, part: _zeros(part), self._agent.action_space))
            past = self._memory.recall(name, none, count, source=_CHOSEN)
            return past if none.dtype.kind == "f" else [action.long() for action in past]
        if column.startswith("state_out_"):
            index = int(column.rpartition("_")[2])
            first = self._agent.policy.model.get_initial_state()[index]
            return self._memory.recall(f"policy.{index}", first, count, source=column)
        raise NotImplementedError(f"it reads {name!r}, which the file does not have")

    def _reward(self) -> Tensor:
        reward = self._memory.reward()
        for connector in self._agent.connectors[0]:
            if _kind_of(connector) == "ClipRewardAgentConnector":
                reward = reward.sign() if connector.sign else reward.clamp(-connector.limit, connector.limit)
        return reward
