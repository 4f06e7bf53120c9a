"""Find the agents that a policy acts for, though the mapping may depend on the episode or on chance."""

import random
from collections.abc import Iterable

from tune_resume._common import generators
from tune_resume._common.containment import ignored
from tune_resume._rllib.hints import AlgorithmConfig

_EPISODES = 500  # enough to meet each of a league's 50 opponents


class _EpisodeId(str):
    """An id with the same hash in every process, since mapping functions often use `hash(episode.id_)`."""

    def __hash__(self) -> int:
        return int(self[:15], 16)


def agents_of(policy_id: str, agents: Iterable[object], config: AlgorithmConfig) -> list[object]:
    """Return those of `agents` that the new stack maps to a policy in some episode, the same at each call."""
    with generators.kept(seed=0):
        return [agent for agent in agents if _is_ever_mapped(agent, policy_id, config)]


def _is_ever_mapped(agent: object, policy_id: str, config: AlgorithmConfig) -> bool:
    from ray.rllib.env.multi_agent_episode import MultiAgentEpisode

    ids = random.Random(0)
    episode = MultiAgentEpisode()
    for _ in range(_EPISODES):
        episode.id_ = _EpisodeId(f"{ids.getrandbits(128):032x}")
        with ignored():  # the function may read what only an episode that has begun holds
            if config.policy_mapping_fn(agent, episode) == policy_id:
                return True
    return False
