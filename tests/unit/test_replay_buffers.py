"""Replay buffers are stored by increments, in pieces that are freed with the last checkpoint to need them."""

import dataclasses
import json
import math
import random

import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.stacks import HAS_NEW_STACK
from tune_resume._plan.carried import MANIFEST, Manifest, free_pieces
from tune_resume._plan.checkpoint_names import PIECES
from tune_resume._record.folder import Folder
from tune_resume._rllib.state.buffers import BufferStore
from tune_resume._rllib.state.columns import Columns
from tune_resume._rllib.state.kinds import all_attributes
from tune_resume._rllib.state.pieces import LostPiece, PieceWriter, read_piece

pytestmark = [pytest.mark.every_ray, pytest.mark.lengthy]

INTEGERS = st.integers(-(2**40), 2**40)
NUMBERS = st.floats(allow_nan=False) | st.floats(width=32, allow_nan=False).map(numpy.float32)
TEXTS = st.text("abé", max_size=4)
KINDS = [
    INTEGERS,
    NUMBERS,
    TEXTS,
    st.tuples(INTEGERS, TEXTS),
    st.none() | INTEGERS,
    st.integers(),
    st.booleans(),
]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.lists(st.one_of(map(st.lists, KINDS)), max_size=3), max_size=5),
    st.sampled_from([0, math.inf]),
)
def test_each_save_of_some_sequences_loads_with_its_values_and_types(tmp_path_factory, saves, blank):
    trial, columns = Folder.at(tmp_path_factory.mktemp("trial")), Columns()
    for index, sequences in enumerate(saves):
        columns.begin(pieces := PieceWriter(trial, index))
        layouts = [columns.put_sequence(values, blank) for values in sequences]
        chain = columns.finish(pieces)
        loaded = Columns(chain, [read_piece(trial, name) for name in chain])
        for values, layout in zip(sequences, layouts, strict=True):
            assert [(type(v), v) for v in loaded.get_sequence(layout)] == [(type(v), v) for v in values]
        columns = loaded if index % 2 else columns


class Episodes:
    """A prioritized buffer of the new stack, which is fed and sampled as DQN would."""

    def __init__(self, capacity):
        from ray.rllib.utils.replay_buffers import PrioritizedEpisodeReplayBuffer

        self.buffer = PrioritizedEpisodeReplayBuffer(capacity, alpha=0.6)

    def feed(self, rng, steps):
        from ray.rllib.env.single_agent_episode import SingleAgentEpisode

        for _ in range(steps // 50):
            data = {
                "observations": list(rng.random((51, 16), "f")),
                "actions": [0] * 50,
                "rewards": [1.0] * 50,
            }
            self.buffer.add(SingleAgentEpisode(**data, terminated=True, len_lookback_buffer=0).to_numpy())
        self.draw(rng)

    def draw(self, rng):
        drawn = self.buffer.sample(16, n_step=1, beta=0.4)
        self.buffer.update_priorities(rng.random(16, "f"))
        return [episode.get_observations(0).tolist() for episode in drawn]


class Batches:
    """The same of the old stack."""

    def __init__(self, capacity):
        from ray.rllib.utils.replay_buffers import MultiAgentPrioritizedReplayBuffer

        self.buffer = MultiAgentPrioritizedReplayBuffer(capacity)

    def feed(self, rng, steps):
        from ray.rllib.policy.sample_batch import SampleBatch

        self.buffer.add(SampleBatch(obs=rng.random((steps, 16), "f"), rewards=numpy.ones(steps)))
        self.draw(rng)

    def draw(self, rng):
        random.seed(int(rng.integers(99)))
        drawn = self.buffer.sample(16)["default_policy"]
        self.buffer.update_priorities({"default_policy": (drawn["batch_indexes"], rng.random(16, "f"))})
        return drawn["obs"].tolist()


STACKS = pytest.mark.parametrize("kind", [Batches, Episodes][: 1 + HAS_NEW_STACK])


def checkpoint(store, trial, index, keep=None):
    saved = store.save(pieces := PieceWriter(trial, index))
    manifest = json.dumps(dataclasses.asdict(Manifest(pieces=sorted(pieces.used))))
    (trial / f"checkpoint_{index:06d}").write(MANIFEST, manifest.encode())
    if keep and index >= keep:
        (trial / f"checkpoint_{index - keep:06d}").delete_tree()
        free_pieces(trial)
    return saved


def size(trial, index=""):
    return sum(size for name, size in (trial / PIECES).sizes().items() if name.startswith(index))


@STACKS
def test_a_loaded_buffer_samples_as_the_saved_one_and_goes_on_by_increments(tmp_path, kind):
    trial, rng, old, new = Folder.at(tmp_path), numpy.random.default_rng(0), kind(2000), kind(2000)
    store, again = BufferStore(old.buffer), BufferStore(new.buffer)
    for index in range(8):  # it overflows twice
        old.feed(rng, 600)
        saved = checkpoint(store, trial, index, keep=1)
    raw = 2000 * (16 * 4 + 8)
    assert 0.7 * raw < size(trial) < 1.5 * raw

    assert again.load(saved, trial, is_own=True)
    assert all_attributes(new.buffer).keys() == all_attributes(old.buffer).keys()
    for seed in range(3):
        assert new.draw(numpy.random.default_rng(seed)) == old.draw(numpy.random.default_rng(seed))
    new.feed(rng, 100)
    checkpoint(again, trial, 8)
    assert size(trial, "000008") < 0.15 * raw


@STACKS
def test_a_smaller_buffer_gets_the_newest_items(tmp_path, kind):
    trial, old, new = Folder.at(tmp_path), kind(1000), kind(300)
    store, smaller = BufferStore(old.buffer), BufferStore(new.buffer)
    old.feed(numpy.random.default_rng(0), 700)
    old.feed(numpy.random.default_rng(1), 300)
    assert not smaller.load(checkpoint(store, trial, 0), trial, is_own=True)
    newest = numpy.random.default_rng(1).random((320, 16), "f").tolist()
    assert len(new.buffer) == 300 and all(row in newest for row in new.draw(numpy.random.default_rng(0)))


@STACKS
@pytest.mark.parametrize(("holds", "left"), [("items", 500), ("priorities", 800)])
def test_a_damaged_piece_is_named_and_costs_only_what_it_holds(tmp_path, kind, holds, left):
    trial, old, new = Folder.at(tmp_path), kind(1000), kind(1000)
    store, again = BufferStore(old.buffer), BufferStore(new.buffer)
    for index, steps in enumerate([500, 300]):
        old.feed(numpy.random.default_rng(index), steps)
        saved = checkpoint(store, trial, index)
    [items] = {file.name for file in (tmp_path / PIECES).glob("000001-*")} - set(saved.chain)
    piece = tmp_path / PIECES / (items if holds == "items" else saved.chain[0])
    piece.write_bytes(bytes(piece.stat().st_size))
    with pytest.raises(LostPiece, match=f"{piece.name} is missing or damaged"):
        again.load(saved, trial, is_own=True)

    again.salvage(saved, trial)
    assert len(new.buffer) == left
    new.feed(numpy.random.default_rng(2), 100)
    third = kind(1000)
    assert BufferStore(third.buffer).load(checkpoint(again, trial, 2), trial, is_own=True)
    assert len(third.buffer) == left + 100


def test_the_pieces_of_kept_checkpoints_and_of_a_save_under_way_are_not_freed(tmp_path):
    trial, names = (
        Folder.at(tmp_path),
        ["000000-old", "000000-used", "000001-generators", "000002-new", "notes"],
    )
    for name in names:
        (trial / PIECES).write(name, b"")
    (trial / "checkpoint_000001").write(MANIFEST, b'{"pieces": ["000000-used"]}')
    free_pieces(trial)
    assert (trial / PIECES).names() == names[1:]
