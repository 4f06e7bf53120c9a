"""Fills DQN's default buffer with transitions of CartPole's size, and saves it as checkpoints do."""

import dataclasses
import gc
import json
import threading
import time

import gymnasium
import numpy
import psutil
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils.replay_buffers import PrioritizedEpisodeReplayBuffer
from tune_resume._rllib.state.pieces import PieceWriter

from tune_resume._plan.carried import MANIFEST, Manifest, free_pieces
from tune_resume._plan.checkpoint_names import PIECES
from tune_resume._record.folder import Folder
from tune_resume._rllib.state.buffers import BufferStore

from driver import RESULTS, answer

CAPACITY, LENGTH, KEPT, SAVES = 1_000_000, 200, 3, 12
env, rng, process = gymnasium.make("CartPole-v1"), numpy.random.default_rng(0), psutil.Process()
trial = Folder.at(RESULTS)


def episode():
    return SingleAgentEpisode(
        observations=list(rng.normal(size=(LENGTH + 1, 4)).astype("float32")),
        actions=list(rng.integers(2, size=LENGTH)),
        rewards=list(rng.random(LENGTH)),
        observation_space=env.observation_space,
        action_space=env.action_space,
        terminated=True,
        len_lookback_buffer=0,
    ).to_numpy()


def train(steps, updates):
    buffer.add([episode() for _ in range(steps // LENGTH)])
    for _ in range(updates):
        buffer.sample(32, n_step=1, beta=0.4)
        buffer.update_priorities(rng.random(32, "float32"))


def save(index):
    """Return the checkpoint, its new bytes, its seconds and the memory that it added at its peak."""
    before, peak, done = process.memory_info().rss, [0], threading.Event()

    def watch():
        while not done.wait(0.002):
            peak[0] = max(peak[0], process.memory_info().rss - before)

    threading.Thread(target=watch).start()
    began, pieces = time.perf_counter(), PieceWriter(trial, index)
    saved = store.save(pieces)
    seconds = time.perf_counter() - began
    done.set()
    checkpoint = trial / f"checkpoint_{index:06d}"
    checkpoint.write("state", saved.pickled)
    checkpoint.write(MANIFEST, json.dumps(dataclasses.asdict(Manifest(pieces=sorted(pieces.used)))).encode())
    new = [size for name, size in (trial / PIECES).sizes().items() if name.startswith(f"{index:06d}")]
    return saved, sum(new) + sum(checkpoint.sizes().values()), seconds, peak[0]


empty = process.memory_info().rss
buffer = PrioritizedEpisodeReplayBuffer(CAPACITY, alpha=0.6)
store = BufferStore(buffer)
for _ in range(100):
    train(CAPACITY // 100, 0)
for index in range(CAPACITY):  # as in a long run, each has been sampled
    buffer._last_sampled_indices.append(index)
buffer.update_priorities(rng.random(CAPACITY, "float32"))
gc.collect()
memory, saves, kept = process.memory_info().rss - empty, [], 0
for index in range(SAVES):
    saves.append(save(index))
    if index >= KEPT:
        (trial / f"checkpoint_{index - KEPT:06d}").delete_tree()
        free_pieces(trial)
    kept = max(kept, sum(trial.sizes().values()))
    train(CAPACITY // 100, 300) if index < SAVES - 1 else None

began, again = time.perf_counter(), PrioritizedEpisodeReplayBuffer(CAPACITY, alpha=0.6)
BufferStore(again).load(saves[-1][0], trial, is_own=True)
load = time.perf_counter() - began
assert again._indices == buffer._indices and again._sum_segment.value == buffer._sum_segment.value
raw = sum(
    part.data.nbytes for one in buffer.episodes for part in (one.observations, one.actions, one.rewards)
)
found = {
    "first": saves[0][1:3],
    "later": [one[1:3] for one in saves[1:]],
    "peak": max(one[3] for one in saves),
}
answer({"raw": raw, "memory": memory, "kept": kept, "load": load, **found})
