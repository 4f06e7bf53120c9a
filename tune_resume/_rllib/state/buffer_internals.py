"""The inside of RLlib's replay buffers, on either API stack."""

from collections.abc import Mapping
from typing import Any

from tune_resume._rllib.hints import Algorithm, ReplayBuffer
from tune_resume._rllib.state.internals import is_a


def buffers_of(algorithm: Algorithm) -> dict[str, ReplayBuffer]:
    return {name: value for name, value in vars(algorithm).items() if is_a(value, "ReplayBufferInterface")}


def is_experience(value: object) -> bool:
    return is_a(value, "SingleAgentEpisode", "MultiAgentEpisode", "SampleBatch", "MultiAgentBatch")


def steps_in(item: Any) -> int:
    return int(item.env_steps()) if is_experience(item) else 1


def end_growth(item: Any) -> None:
    """Keep a buffer from joining more steps to an episode, as it fails if some between them are missing."""
    if is_a(item, "SingleAgentEpisode", "MultiAgentEpisode") and not item.is_done:
        item.id_ += "-ended"


def is_segment_tree(value: object) -> bool:
    return is_a(value, "SegmentTree")


def split_tree(tree: Any) -> tuple[list[object], int, dict[str, object]]:
    """Return a segment tree's nodes, where the leaves begin among them, and its other attributes."""
    rest = {name: value for name, value in vars(tree).items() if name != "value"}
    return tree.value, tree.capacity, rest


def join_tree(cls: type, rest: Mapping[str, object], leaves: list[object]) -> object:
    tree: Any = object.__new__(cls)
    vars(tree).update(rest)
    levels = [leaves]
    while len(levels[-1]) > 1:
        levels.append(list(map(tree.operation, levels[-1][::2], levels[-1][1::2])))
    tree.value = [tree.neutral_element, *(value for level in reversed(levels) for value in level)]
    return tree


def pour(saved: Any, buffer: ReplayBuffer) -> None:
    """Add the items among a saved buffer's attributes to another buffer, the oldest first."""
    from ray.rllib.policy.sample_batch import MultiAgentBatch

    def oldest_first(holder: Any) -> list[Any]:
        return [*holder._storage[holder._next_idx :], *holder._storage[: holder._next_idx]]

    if "episodes" in vars(saved):
        episodes, room = [], buffer.capacity
        while saved.episodes and (room := room - saved.episodes[-1].env_steps()) >= 0:
            episodes.append(saved.episodes.pop())
        for episode in reversed(episodes or list(saved.episodes)[-1:]):
            buffer.add([episode])
    elif "replay_buffers" in vars(saved):
        for name, holder in saved.replay_buffers.items():
            for batch in oldest_first(holder):
                buffer.add(
                    batch if is_a(batch, "MultiAgentBatch") else MultiAgentBatch({name: batch}, batch.count)
                )
    else:
        for batch in oldest_first(saved):
            buffer.add(batch)
