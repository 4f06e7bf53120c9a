"""Subclasses that save a replay buffer and a curriculum by themselves."""

import pickle
from pathlib import Path

from ray.rllib.algorithms.dqn import DQN
from ray.rllib.algorithms.ppo import PPO


class BufferedDQN(DQN):
    def save_checkpoint(self, checkpoint_dir):
        super().save_checkpoint(checkpoint_dir)
        with open(Path(checkpoint_dir, "buffer.pkl"), "wb") as file:
            pickle.dump(self.local_replay_buffer.get_state(), file)

    def load_checkpoint(self, checkpoint_dir):
        super().load_checkpoint(checkpoint_dir)
        with open(Path(checkpoint_dir, "buffer.pkl"), "rb") as file:
            self.local_replay_buffer.set_state(pickle.load(file))


class CurriculumPPO(PPO):
    task = 0

    def step(self):
        task = self.task
        group = vars(self).get("env_runner_group") or self.workers
        (getattr(group, "foreach_env_runner", None) or group.foreach_worker)(lambda r: set_task(r, task))
        result = super().step()
        if (
            result.get("env_runners", result).get("episode_return_mean", result.get("episode_reward_mean"))
            > 5
        ):
            self.task += 1
        return {**result, "task": task}

    def save_checkpoint(self, checkpoint_dir):
        super().save_checkpoint(checkpoint_dir)
        Path(checkpoint_dir, "task.txt").write_text(str(self.task))

    def load_checkpoint(self, checkpoint_dir):
        super().load_checkpoint(checkpoint_dir)
        self.task = int(Path(checkpoint_dir, "task.txt").read_text())


def set_task(runner, task):
    if hasattr(runner, "foreach_env"):  # old API stack
        runner.foreach_env(lambda env: env.set_task(task))
    elif runner.env is not None:
        for env in runner.env.unwrapped.envs:
            env.unwrapped.set_task(task)
