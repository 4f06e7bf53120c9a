"""Replay buffers come back as they were, and each save stores only what is new in them."""

import random

import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.stacks import HAS_NEW_STACK
from tune_resume._rllib.state import sequences
from tune_resume._rllib.state.buffers import BufferStore, StoredBufferReader
from tune_resume._state.chunks import ChunkWriter, LostPiece
from tune_resume._state.kinds import all_attributes

pytestmark = [pytest.mark.every_ray, pytest.mark.lengthy]

INTEGERS = st.integers(-(2**40), 2**40)
SMALL = st.integers(-(2**31), 2**31 - 1)
NUMBERS = st.floats(allow_nan=False) | st.floats(width=32, allow_nan=False).map(numpy.float32)
TEXTS = st.text("abé\0", max_size=4)
KINDS = [
    INTEGERS,
    NUMBERS,
    TEXTS,
    st.tuples(INTEGERS, TEXTS),
    st.none() | INTEGERS,
    st.integers(),
    st.booleans(),
    SMALL | st.booleans() | SMALL.map(numpy.int64) | NUMBERS,
    st.tuples(SMALL, SMALL),
    st.lists(SMALL | st.just(()), max_size=3).map(tuple) | SMALL,
]


@settings(derandomize=True, deadline=None, max_examples=600)
@given(st.one_of(map(st.lists, KINDS)))
def test_a_sequence_comes_back_with_its_values_and_types(values):
    again = sequences.unpack(sequences.pack(values, put=numpy.copy), get=numpy.copy)
    assert again == values and list(map(type, again)) == list(map(type, values))


class Episodes:
    """A prioritized buffer of the new stack, which is fed and sampled as DQN would."""

    def __init__(self, capacity, width=16):
        from ray.rllib.utils.replay_buffers import PrioritizedEpisodeReplayBuffer

        self.width = width
        self.buffer = PrioritizedEpisodeReplayBuffer(capacity, alpha=0.6)
        self.store = BufferStore(self.buffer)

    def feed(self, rng, steps):
        from ray.rllib.env.single_agent_episode import SingleAgentEpisode

        for _ in range(steps // 50):
            data = {
                "observations": list(rng.random((51, self.width), "f")),
                "actions": [0] * 50,
                "rewards": [1.0] * 50,
            }
            self.buffer.add(SingleAgentEpisode(**data, terminated=True, len_lookback_buffer=0).to_numpy())
        self.draw(rng)

    def draw(self, rng):
        drawn = self.buffer.sample(16, n_step=1, beta=0.4)
        self.buffer.update_priorities(rng.random(16, "f"))
        return [episode.get_observations(0).tolist() for episode in drawn]

    def rewards(self):
        return [episode.rewards.data for episode in self.buffer.episodes]


class Batches:
    """The same of the old stack."""

    def __init__(self, capacity, width=16):
        from ray.rllib.utils.replay_buffers import MultiAgentPrioritizedReplayBuffer

        self.width = width
        self.buffer = MultiAgentPrioritizedReplayBuffer(capacity)
        self.store = BufferStore(self.buffer)

    def feed(self, rng, steps):
        from ray.rllib.policy.sample_batch import SampleBatch

        self.buffer.add(SampleBatch(obs=rng.random((steps, self.width), "f"), rewards=numpy.ones(steps)))
        self.draw(rng)

    def draw(self, rng):
        random.seed(int(rng.integers(99)))
        drawn = self.buffer.sample(16)["default_policy"]
        self.buffer.update_priorities({"default_policy": (drawn["batch_indexes"], rng.random(16, "f"))})
        return drawn["obs"].tolist()

    def rewards(self):
        return [batch["rewards"] for batch in self.buffer.replay_buffers["default_policy"]._storage]


STACKS = pytest.mark.parametrize("kind", [Batches, Episodes][: 1 + HAS_NEW_STACK])


class Storage(dict):
    """Chunks by their digests."""

    def save(self, holder):
        """Return a reader of the saved buffer. `added` has the chunks that were new."""
        self.added = {}
        saved = holder.store.save(ChunkWriter(self, self.added.__setitem__))
        self.update(self.added)
        return StoredBufferReader(saved, self)


@STACKS
def test_a_loaded_buffer_samples_as_the_saved_one(kind):
    rng, old, new = numpy.random.default_rng(0), kind(2000), kind(2000)
    for _ in range(8):  # it overflows twice
        old.feed(rng, 600)
    assert new.store.load(Storage().save(old))
    assert all_attributes(new.buffer).keys() == all_attributes(old.buffer).keys()
    for seed in range(3):
        assert new.draw(numpy.random.default_rng(seed)) == old.draw(numpy.random.default_rng(seed))


@STACKS
def test_a_save_of_a_full_buffer_adds_little_more_than_the_new_items(kind):
    storage, rng, old = Storage(), numpy.random.default_rng(0), kind(20_000, width=512)
    old.feed(rng, 20_000)
    storage.save(old)
    whole = sum(map(len, storage.values()))
    old.feed(rng, 200)
    storage.save(old)
    assert sum(map(len, storage.added.values())) < whole / 3


@pytest.mark.skipif(not HAS_NEW_STACK, reason="only the new stack joins episodes")
def test_an_episode_that_never_ends_is_stored_once():
    from ray.rllib.env.single_agent_episode import SingleAgentEpisode

    storage, rng, old = Storage(), numpy.random.default_rng(0), Episodes(2048)
    frames = list(rng.integers(0, 255, (2001, 10_000), "u1"))
    for start in range(0, 2000, 100):
        steps = {"observations": frames[start : start + 101], "actions": [0] * 100, "rewards": [1.0] * 100}
        old.buffer.add(SingleAgentEpisode("one", **steps, t_started=start, len_lookback_buffer=0).to_numpy())
        storage.save(old)
    assert len(old.buffer.episodes) == 1 and sum(map(len, storage.values())) < 1.5 * 2000 * 10_000


@STACKS
def test_rewards_that_were_edited_in_the_buffer_come_back_edited(kind):
    storage, old, new = Storage(), kind(1000), kind(1000)
    old.feed(numpy.random.default_rng(0), 500)
    storage.save(old)
    old.rewards()[3][...] = -1
    assert new.store.load(storage.save(old))
    assert [at for at, rewards in enumerate(new.rewards()) if (rewards == -1).all()] == [3]


@STACKS
def test_a_smaller_buffer_gets_the_newest_items(kind):
    storage, old, new = Storage(), kind(1000), kind(300)
    old.feed(numpy.random.default_rng(0), 700)
    old.feed(numpy.random.default_rng(1), 300)
    assert not new.store.load(storage.save(old))
    newest = numpy.random.default_rng(1).random((320, 16), "f").tolist()
    assert len(new.buffer) == 300 and all(row in newest for row in new.draw(numpy.random.default_rng(0)))


@STACKS
def test_lost_chunks_cost_only_the_items_in_them_and_the_priorities(kind):
    storage, rng, old, new = Storage(), numpy.random.default_rng(0), kind(16_000), kind(16_000)
    old.feed(rng, 15_000)
    reader = storage.save(old)
    first = numpy.random.default_rng(0).random(16, "f").tobytes()
    del storage[next(digest for digest, data in storage.items() if first in data)]
    with pytest.raises(LostPiece):
        new.store.load(reader)
    assert new.store.salvage(reader) and 0 < len(new.buffer) < 15_000
    new.feed(rng, 100)
