"""Envs and callbacks with a state, as users write them."""

import os
import random
import sqlite3
import threading

import gymnasium
import numpy
from ray.rllib.env.multi_agent_env import MultiAgentEnv, make_multi_agent
from witness import Witness

from tune_resume import lazy

STEPS = 0  # of all corridors in this process


def counter():
    count = 0

    def count_once():
        nonlocal count
        count += 1
        return count

    return count_once


next_round = counter()


class Corridor(gymnasium.Env):
    """It gets longer as it is mastered, and uses its own generator and both global ones."""

    observation_space = gymnasium.spaces.Box(-1e6, 1e6, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, config=None):
        self.prize = (config or {}).get("prize", 1.0)
        self.slope = numpy.random.default_rng().normal(size=3)  # drawn once, without a seed
        self.task = f"walk-v{random.getrandbits(30)}"
        self.level, self.wins, self.lock = 2, [], threading.Lock()
        self.pid = os.getpid()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        assert self.pid == os.getpid()
        self.position, self.steps = 0, 0
        return self.observe(), {}

    def step(self, action):
        self.position, self.steps = max(self.position + (1 if action else -1), 0), self.steps + 1
        is_won = self.position >= self.level
        if is_won:
            self.wins.append(self.steps)
            self.level += len(self.wins) % 3 == 0
        return self.observe(), self.prize * is_won - 0.01 * self.noise(), is_won, self.steps >= 25, {}

    def noise(self):
        global STEPS
        STEPS += 1
        return random.random() + numpy.random.rand() + STEPS % 7 + int(self.task[-1])

    def observe(self):
        return numpy.array([self.position + self.slope[0], self.np_random.random()], "float32")


class WithHandle(Corridor):
    """Its position lives in a database, which does not pickle."""

    def __init__(self, config=None):
        super().__init__(config)
        self.database = sqlite3.connect(":memory:", check_same_thread=False)
        self.database.execute("create table walker as select 0 as position")

    @property
    def position(self):
        return self.database.execute("select position from walker").fetchone()[0]

    @position.setter
    def position(self, value):
        self.database.execute("update walker set position = ?", (int(value),))

    def noise(self):
        return self.np_random.random()


class SavesItself(WithHandle):
    """A replay cannot bring it back, since its steps use the global generators."""

    noise = Corridor.noise

    def observe(self):
        return super().observe() + numpy.float32(random.random())

    def get_state(self):
        return self.position, self.steps, self.level, self.wins, self.slope, self.task

    def set_state(self, state):
        self.position, self.steps, self.level, self.wins, self.slope, self.task = state


class Unrepeatable(WithHandle):
    def observe(self):
        return super().observe() + numpy.float32(os.urandom(1)[0] + os.urandom(1)[0] / 256)


class WithData(Corridor):
    TABLE = lazy(lambda: [float(n) for n in range(1_000_000)])

    def __init__(self, config=None):
        super().__init__(config)
        self.prices = numpy.random.default_rng(0).random(5_000_000)

    def reset(self, **options):
        self.table = self.TABLE.get()
        return super().reset(**options)

    def noise(self):
        return self.prices[self.steps] + self.table[self.steps]


class Duel(MultiAgentEnv):
    """Two corridors, of which the first that ends decides."""

    def __init__(self, config=None):
        super().__init__()
        self.sides = {"left": Corridor(), "right": Corridor()}
        self.agents = self.possible_agents = list(self.sides)
        self._agent_ids = set(self.sides)
        self.observation_space = gymnasium.spaces.Dict(dict.fromkeys(self.sides, Corridor.observation_space))
        self.action_space = gymnasium.spaces.Dict(dict.fromkeys(self.sides, Corridor.action_space))

    def reset(self, *, seed=None, options=None):
        return {name: side.reset(seed=seed)[0] for name, side in self.sides.items()}, {}

    def step(self, actions):
        steps = {name: self.sides[name].step(action) for name, action in actions.items()}
        observations, rewards = ({name: step[n] for name, step in steps.items()} for n in (0, 1))
        is_over = any(step[2] or step[3] for step in steps.values())
        return observations, rewards, dict.fromkeys([*steps, "__all__"], is_over), {"__all__": False}, {}


def pair(config=None):
    return make_multi_agent("CartPole-v1")({"num_agents": 2})


def pong(config=None):
    import ale_py
    from ray.rllib.env.wrappers.atari_wrappers import wrap_atari_for_new_api_stack

    gymnasium.register_envs(ale_py)
    env = gymnasium.make("ALE/Pong-v5", frameskip=1, repeat_action_probability=0.25)
    return gymnasium.wrappers.FlattenObservation(wrap_atari_for_new_api_stack(env, dim=16, framestack=2))


def rock_paper_scissors(config=None):
    from pettingzoo.classic import rps_v2
    from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv

    return ParallelPettingZooEnv(rps_v2.parallel_env(max_cycles=11))


class Counting(Witness):
    """It counts on itself, on its class, on the algorithm and in a closure."""

    calls = 0

    def __init__(self):
        super().__init__()
        self.iterations = self.episodes = 0

    def on_episode_end(self, **_):
        self.episodes += 1

    def on_train_result(self, *, algorithm, result, **_):
        self.iterations, Counting.calls = self.iterations + 1, Counting.calls + 1
        algorithm.draws = [*getattr(algorithm, "draws", []), random.random()]
        result["counted"] = [self.iterations, Counting.calls, algorithm.draws[0], algorithm.draws[-1]]
        result["counted"].append(next_round())
        super().on_train_result(algorithm=algorithm, result=result)


class Remaking(Counting):
    """A curriculum that changes the config of the env runner, and has it make its envs again."""

    def on_train_result(self, *, algorithm, result, **_):
        if algorithm.iteration % 3 == 2:
            algorithm.env_runner.config.environment(env_config={"prize": float(algorithm.iteration)})
            algorithm.env_runner.make_env()
        super().on_train_result(algorithm=algorithm, result=result)


def against(rivals):
    def choose(agent, episode, *_, **__):
        key = episode.id_ if hasattr(episode, "id_") else episode.episode_id
        return "main" if agent == 0 else rivals[hash(key) % len(rivals)]

    return choose


class League(Witness):
    """It adds a frozen copy of the main policy in each iteration, and drops the first rival in the second."""

    def __init__(self):
        super().__init__()
        self.rivals = ["rival0"]

    def on_train_result(self, *, algorithm, result, **_):
        name = f"rival{algorithm.iteration}"
        self.rivals = [*self.rivals, name][algorithm.iteration == 2 :]
        result["league"], mapping = list(self.rivals), against(self.rivals)
        if getattr(algorithm.config, "enable_env_runner_and_connector_v2", False):
            from ray.rllib.core.rl_module.rl_module import RLModuleSpec

            main = algorithm.get_module("main")
            algorithm.add_module(name, RLModuleSpec.from_module(main), new_agent_to_module_mapping_fn=mapping)
            algorithm.set_state({"learner_group": {"learner": {"rl_module": {name: main.get_state()}}}})
            if algorithm.iteration == 2:
                algorithm.remove_module("rival0")
        else:
            main = algorithm.get_policy("main")
            algorithm.add_policy(name, type(main), policy_mapping_fn=mapping).set_weights(main.get_weights())
        super().on_train_result(algorithm=algorithm, result=result)
