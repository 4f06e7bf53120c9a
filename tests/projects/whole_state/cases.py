"""The matrix: small configs of RLlib's algorithms, for both API stacks and for any release."""

import functools

import worlds
from ray.rllib.algorithms.appo import APPO
from ray.rllib.algorithms.dqn import DQN
from ray.rllib.algorithms.impala import ImpalaConfig
from ray.rllib.algorithms.ppo import PPO
from ray.rllib.algorithms.sac import SAC
from torch.optim.lr_scheduler import LambdaLR

from tune_resume._rllib.internals import overwrite

ALGORITHMS = {"PPO": PPO, "DQN": DQN, "SAC": SAC, "APPO": APPO, "IMPALA": ImpalaConfig().algo_class}
RATES, ENTROPY = [[0, 0.003], [600, 0.0001]], [[0, 0.1], [600, 0.0]]
LEAGUE = {
    "env": worlds.pair,
    "callbacks": worlds.League,
    "policies": {"main", "rival0"},
    "policy_mapping_fn": worlds.against(["rival0"]),
    "policies_to_train": ["main"],
}
TWO_AGENTS = {"env": worlds.Duel, "policies": {"left", "right"}, "policy_mapping_fn": lambda a, *_, **__: a}
REMOTE = {"num_env_runners": 2, "num_envs_per_env_runner": 2}
IN_PROCESSES = {"num_envs_per_env_runner": 2, "gym_env_vectorize_mode": "async"}
EVALUATED = {"evaluation_interval": 2, "evaluation_duration": 2}


def filtered(*_, **__):
    from ray.rllib.connectors.env_to_module import MeanStdFilter

    return MeanStdFilter()


def case(name):
    """Return the algorithm's name, the stack and the settings of a case such as "PPO new league"."""
    algorithm, stack, kind = name.split()
    is_new = stack == "new"
    schedules = {"lr": RATES, "entropy_coeff": ENTROPY}
    old_schedules = {"lr_schedule": RATES, "entropy_coeff_schedule": ENTROPY}
    with_filter = {"env_to_module_connector": filtered} if is_new else {"observation_filter": "MeanStdFilter"}
    scheduler = functools.partial(LambdaLR, lr_lambda=lambda n: 1 / (1 + n))
    if algorithm != "PPO":
        schedules = old_schedules = {}
    kinds = {
        "plain": {"env": "Pendulum-v1" if algorithm == "SAC" else "CartPole-v1"},
        "curriculum": {"env": worlds.Corridor, **EVALUATED, **(schedules if is_new else old_schedules)},
        "remote": {"env": worlds.Corridor, **REMOTE, **with_filter},
        "async": {"env": worlds.Corridor, **IN_PROCESSES},
        "remote_async": {"env": worlds.Corridor, "num_env_runners": 1, **IN_PROCESSES},
        "remote_plain": {"env": "CartPole-v1", **REMOTE},
        "evaluated": {"env": worlds.Corridor, **EVALUATED, "evaluation_num_env_runners": 1, "seed": 3},
        "lstm": {"env": "CartPole-v1", "num_envs_per_env_runner": 3, "network": {"use_lstm": True}},
        "scheduler": {"env": "CartPole-v1", "torch_lr_scheduler_classes": [scheduler]},
        "learners": {"env": "Pendulum-v1", "num_learners": 2},
        "league": LEAGUE,
        "remote_league": {**LEAGUE, "num_env_runners": 1, "num_learners": int(is_new)},
        "curiosity": {"env": "FrozenLake-v1", **curiosity()} if kind == "curiosity" else {},
        "two_agents": TWO_AGENTS,
        "remade": {"env": worlds.Corridor, "callbacks": worlds.Remaking},
        "handle": {"env": worlds.WithHandle},
        "own_state": {"env": worlds.SavesItself},
        "unrepeatable": {"env": worlds.Unrepeatable},
        "data": {"env": worlds.WithData},
        "mujoco": {"env": "Hopper-v5", "num_envs_per_env_runner": 2},
        "cheetah": {"env": "HalfCheetah-v5"},
        "box2d": {"env": "BipedalWalker-v3"},
        "atari": {"env": worlds.pong},
        "pettingzoo": {
            "env": worlds.rock_paper_scissors,
            "policies": {"player_0", "player_1"},
            "policy_mapping_fn": lambda agent, *_, **__: agent,
            **({"env_to_module_connector": one_hot} if is_new else {}),
        },
    }
    return algorithm, is_new, {"callbacks": worlds.Counting, **kinds[kind]}


def curiosity():
    from ray.rllib.connectors.env_to_module import FlattenObservations
    from ray.rllib.examples.connectors.classes.count_based_curiosity import CountBasedCuriosity

    flatten, count = lambda *_, **__: FlattenObservations(), lambda *_, **__: CountBasedCuriosity()
    return {"env_to_module_connector": flatten, "learner_connector": count}


def one_hot(*_, **__):
    from ray.rllib.connectors.env_to_module import FlattenObservations

    return FlattenObservations(multi_agent=True)


def config_of(name, **changes):
    from ray import tune

    algorithm, is_new, settings = case(name)
    config = ALGORITHMS[algorithm].get_default_config().framework("torch")
    small = {"num_env_runners": 0, "min_time_s_per_iteration": 0, "num_gpus": 0, "train_batch_size": 60}
    if algorithm == "PPO":
        small |= {"minibatch_size": 30, "num_epochs": 2, "lr": 0.003}
    elif algorithm in ("APPO", "IMPALA"):
        small |= {"rollout_fragment_length": 20, "min_sample_timesteps_per_iteration": 120}
        if not is_new:  # its own sampling runs the model without the learner thread's lock, and can crash it
            small["num_env_runners"] = 1
    else:
        small |= {"train_batch_size": 16, "rollout_fragment_length": 15, "target_network_update_freq": 70}
        small |= {"num_steps_sampled_before_learning_starts": 30, "min_sample_timesteps_per_iteration": 150}
        small |= {"hiddens": [8], "train_batch_size_per_learner": 16}
        kind = "MultiAgent" * ("policies" in settings) + "PrioritizedEpisodeReplayBuffer"
        kind = kind if is_new else "MultiAgentPrioritizedReplayBuffer"
        config.replay_buffer_config = {**config.replay_buffer_config, "type": kind, "capacity": 420}
    stack = ("enable_env_runner_and_connector_v2", "enable_rl_module_and_learner")
    if hasattr(config, "api_stack") and not is_new:
        config.api_stack(**dict.fromkeys(stack, False))
    elif getattr(config, "_enable_learner_api", False) is True and "plain" not in name:  # Ray 2.8's default
        config.rl_module(_enable_rl_module_api=False).training(_enable_learner_api=False)
    settings = small | settings | changes
    network = {"fcnet_hiddens": [8], "lstm_cell_size": 8, "max_seq_len": 5, **settings.pop("network", {})}
    config.rl_module(model_config=network) if is_new else config.training(model=network)
    if callable(env := settings.pop("env")):
        tune.register_env(env.__name__, env)
    if "policies" in settings:
        config.multi_agent(policies=settings.pop("policies"))
    overwrite(config, settings)
    config.case = name
    return config.environment(getattr(env, "__name__", env))
