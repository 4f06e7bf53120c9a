"""The inside of RLlib's replay buffers, on either API stack."""

from collections.abc import Mapping
from typing import Any

from tune_resume._rllib.hints import Algorithm, ReplayBuffer
from tune_resume._rllib.state.internals import is_a


def buffers_of(algorithm: Algorithm) -> dict[str, ReplayBuffer]:
    """Return an algorithm's replay buffers, by the names of its attributes."""
    return {name: value for name, value in vars(algorithm).items() if is_a(value, "ReplayBufferInterface")}


def is_experience(value: object) -> bool:
    """Tell whether a value is an episode or a batch."""
    return is_a(value, "SingleAgentEpisode", "MultiAgentEpisode", "SampleBatch", "MultiAgentBatch")


def steps_in(item: Any) -> int:
    return int(item.env_steps()) if is_experience(item) else 1


def close_episode(item: Any) -> None:
    """Keep a buffer from joining more steps to an episode, which fails if the steps between them are lost."""
    if is_a(item, "SingleAgentEpisode", "MultiAgentEpisode") and not item.is_done:
        item.id_ += "-ended"


def is_segment_tree(value: object) -> bool:
    return is_a(value, "SegmentTree")


def split_tree(tree: Any) -> tuple[list[object], int, dict[str, object]]:
    """Return a segment tree's nodes, where the leaves begin among them, and its other attributes."""
    rest = {name: value for name, value in vars(tree).items() if name != "value"}
    return tree.value, tree.capacity, rest


def join_tree(cls: type, rest: Mapping[str, object], leaves: list[object]) -> object:
    """Build a segment tree from its leaves and from the other attributes that `split_tree` returned."""
    tree: Any = object.__new__(cls)
    vars(tree).update(rest)
    levels = [leaves]
    while len(levels[-1]) > 1:
        levels.append(list(map(tree.operation, levels[-1][::2], levels[-1][1::2])))
    tree.value = [tree.neutral_element]
    for level in reversed(levels):
        tree.value += level
    return tree


def move_items(saved: Any, buffer: ReplayBuffer) -> None:
    """Add the items among a saved buffer's attributes to another buffer, the oldest first."""
    from ray.rllib.policy.sample_batch import MultiAgentBatch

    def oldest_first(holder: Any) -> list[Any]:
        return [*holder._storage[holder._next_idx :], *holder._storage[: holder._next_idx]]

    if "episodes" in vars(saved):
        newest: list[object] = []
        room = buffer.capacity
        for episode in reversed(saved.episodes):
            room -= episode.env_steps()
            if room < 0 and newest:  # the last episode is kept even if it does not fit
                break
            newest.append(episode)
        for episode in reversed(newest):
            buffer.add([episode])
    elif "replay_buffers" in vars(saved):
        for name, holder in saved.replay_buffers.items():
            for batch in oldest_first(holder):
                if not is_a(batch, "MultiAgentBatch"):
                    batch = MultiAgentBatch({name: batch}, batch.count)
                buffer.add(batch)
    else:
        for batch in oldest_first(saved):
            buffer.add(batch)
