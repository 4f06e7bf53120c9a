"""Trains with a full replay buffer or a large model, and measures each iteration with its checkpoint."""

import argparse
import contextlib
import copy
import re
import time
import uuid
from pathlib import Path

import gymnasium
import numpy
from ray import tune
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.dqn.torch.default_dqn_torch_rl_module import DefaultDQNTorchRLModule
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.core.rl_module import RLModuleSpec

from tune_resume import RegistryCallback

from driver import RESULTS, answer, start


class Images(gymnasium.Env):
    """Frames of Atari's size. They are noise, so that neither compression nor sharing makes them small."""

    def __init__(self, config=None):
        self.observation_space = gymnasium.spaces.Box(0, 255, (84, 84, 4), numpy.uint8)
        self.action_space = gymnasium.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps_left = int(self.np_random.integers(100, 500))
        return self.frame(), {}

    def step(self, action):
        self.steps_left -= 1
        return self.frame(), float(action == 0), self.steps_left == 0, False, {}

    def frame(self):
        return self.np_random.integers(256, size=self.observation_space.shape, dtype=numpy.uint8)


class ImageModule(DefaultDQNTorchRLModule):
    """RLlib's convolutions take no bytes, and scaling in the env would put floats into the buffer."""

    def compute_q_values(self, batch):
        return super().compute_q_values({"obs": batch["obs"] / 255})

    def forward_target(self, batch):
        return super().forward_target({"obs": batch["obs"] / 255})


def values_like(real, count, rng):
    """Draw `count` rows with the shape, dtype and spread of the real ones."""
    shape = (count, *real.shape[1:])
    if real.dtype.kind == "f":
        return rng.normal(real.mean(axis=0), real.std(axis=0), shape).astype(real.dtype)
    return rng.integers(real.min(), real.max(), shape, real.dtype, endpoint=True)


def episode_like(real, first_step, length, rng):
    """Copy an episode of the env runner, to keep its form, and give the copy new contents."""
    episode = copy.deepcopy(real)
    episode.id_ = uuid.uuid4().hex
    episode.t = length
    episode.infos.data = [{} for _ in range(length + 1)]
    episode.observations.data = values_like(real.observations.data, length + 1, rng)
    for column in (episode.actions, episode.rewards, *episode.extra_model_outputs.values()):
        column.data = values_like(column.data, length, rng)
    # The env runner gets new weights after every step.
    episode.extra_model_outputs["weights_seq_no"].data = first_step + numpy.arange(length)
    return episode


def fill_buffer(algorithm):
    rng = numpy.random.default_rng(0)
    buffer = algorithm.local_replay_buffer
    [real] = algorithm.env_runner.sample(num_episodes=1)
    steps = 0
    while steps < buffer.capacity:
        # A time limit ends all episodes alike. Otherwise they last longer as the policy learns.
        length = len(real) if real.is_truncated else int(rng.integers(100, 500))
        buffer.add(episode_like(real, steps, length, rng))
        steps += length
    # In a long run every transition has a priority of its own. Sampling them all would take minutes.
    buffer._last_sampled_indices = list(buffer._tree_idx_to_sample_idx)
    buffer.update_priorities(rng.random(buffer.get_num_timesteps(), numpy.float32))


def with_full_buffer(config, capacity):
    class Filled(config.algo_class):
        def step(self):
            # Not in `setup`: what a constructor makes may count as constant, and not be stored.
            if self.iteration == 0:
                fill_buffer(self)
            return super().step()

    # A run that has filled its buffer is past the steps without learning.
    config.training(replay_buffer_config={"capacity": capacity}, num_steps_sampled_before_learning_starts=0)
    return Filled


def dqn():
    return DQNConfig().environment("CartPole-v1")


def sac():
    return SACConfig().environment("Pendulum-v1")


def dqn_on_images():
    small_network = {"conv_filters": [[4, 8, 8], [8, 4, 4]]}
    module = RLModuleSpec(ImageModule)
    return DQNConfig().environment(Images).rl_module(rl_module_spec=module, model_config=small_network)


def large_ppo():
    config = PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=0)
    # The policy and the value function each have 151 MB of weights.
    config.rl_module(model_config={"fcnet_hiddens": [6144, 6144], "vf_share_layers": False})
    # The default 30 epochs over 4,000 steps would take a core a quarter of an hour.
    return config.training(train_batch_size_per_learner=256, num_epochs=1)


def file_sizes():
    sizes = {}
    for path in RESULTS.rglob("*"):
        with contextlib.suppress(FileNotFoundError):  # a temporary file has been renamed
            if path.is_file():
                sizes[str(path.relative_to(RESULTS))] = path.stat().st_size
    return sizes


def peak_memory(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])


class Meter(tune.Callback):
    """Measures cycles. A cycle is an iteration with its checkpoint, and ends when Tune has that."""

    def __init__(self):
        self.cycles = []
        self.steps = 0
        self.our_files = {}

    def on_trial_result(self, result, **_):
        self.result = result
        if not self.cycles:
            # The first cycle also starts the trial, so its clock is set by its iteration.
            self.began = time.perf_counter() - result["time_this_iter_s"]

    def on_checkpoint(self, **_):
        now = time.perf_counter()
        steps = self.result["env_runners"]["num_env_steps_sampled_lifetime"]
        files = file_sizes()
        ours = {path: size for path, size in files.items() if "tune_resume_" in path}
        growth = [size - self.our_files.get(path, 0) for path, size in ours.items()]
        cycle = {
            "seconds": now - self.began,
            "iteration": self.result["time_this_iter_s"],
            "save": now - self.began - self.result["time_this_iter_s"],
            "steps": int(steps - self.steps),
            "added": sum(size for size in growth if size > 0),
            "our_disk": sum(ours.values()),
            "disk": sum(files.values()),
            "memory": peak_memory(self.result["pid"]),
        }
        self.cycles.append(cycle)
        self.began = now
        self.steps = steps
        self.our_files = ours


CONFIGS = {"dqn": dqn, "sac": sac, "images": dqn_on_images, "ppo": large_ppo}
parser = argparse.ArgumentParser()
parser.add_argument("config", choices=CONFIGS)
parser.add_argument("--iterations", type=int, required=True)
parser.add_argument("--capacity", type=int)
parser.add_argument("--recorded", action="store_true")
options = parser.parse_args()

start()
config = CONFIGS[options.config]().debugging(seed=0)
trainable = config.algo_class
if options.capacity:
    trainable = with_full_buffer(config, options.capacity)
meter = Meter()
callbacks = [meter]
if options.recorded:
    callbacks.append(RegistryCallback())
run = tune.RunConfig(
    storage_path=str(RESULTS),
    stop={"training_iteration": options.iterations},
    checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=1),
    callbacks=callbacks,
    verbose=0,
)
assert not tune.Tuner(trainable, param_space=config, run_config=run).fit().errors
assert len(meter.cycles) == options.iterations
answer(meter.cycles)
