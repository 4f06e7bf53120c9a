"""Loads what train.py has trained, in every way, without the project."""

import os
import pickle
import shutil
from pathlib import Path

import ray
from ray import cloudpickle

from tune_resume import load_agent, load_algorithm, load_policy

from driver import answer, refusal

results, found = Path(os.environ["RESULTS"]), {}
kinds = os.environ["KINDS"].split()


def weights(policy):
    return policy.get_weights() if hasattr(policy, "get_weights") else policy.get_state()


def spare_checkpoint(kind):
    last = next((results / kind).glob("*/checkpoint_000001"))
    return shutil.copytree(last, last.with_name("checkpoint_000009"), dirs_exist_ok=True)


def as_if_from_a_big_machine(checkpoint):
    new = (checkpoint / "learner_group").exists()
    file = checkpoint / ("class_and_ctor_args.pkl" if new else "algorithm_state.pkl")
    stored = pickle.loads(file.read_bytes())
    config = stored["ctor_args_and_kwargs"][0][0] if new else stored["config"]
    settings = config if isinstance(config, dict) else vars(config)
    big = ("num_gpus", "num_env_runners", "num_rollout_workers", "num_learners", "num_gpus_per_learner")
    settings.update({key: 64 for key in big if key in settings})
    file.write_bytes(cloudpickle.dumps(stored))
    return checkpoint


bare = results / "bare"
shutil.copytree(next((results / kinds[-1]).glob("*/checkpoint_000001")), bare)
found["bare"] = refusal(load_policy, bare, "runner")

os.environ["FORBID_ENV"] = "1"
agents = {}
for kind in kinds:
    name = "runner" if kind.endswith("pair") else None
    policy = load_policy(results / kind, name)
    import project

    agents[kind] = load_agent(results / kind, name)
    found[kind] = {
        "classes": [cls.__name__ for cls in type(getattr(policy, "model", policy)).__mro__],
        "policy": project.digest(weights(policy)),
        "first": project.digest(weights(load_policy(results / kind, name, checkpoint=1))),
    }
found["started_ray"] = ray.is_initialized()
del os.environ["FORBID_ENV"]

for kind in kinds:
    agent_id = "right" if kind.endswith("pair") else None
    load_policy(results / kind, "runner" if agent_id else None)  # makes the checkpoint's classes known
    overrides = {"explore": kind.startswith("new"), "env_config": {"data": "moved"}}
    algorithm = load_algorithm(as_if_from_a_big_machine(spare_checkpoint(kind)), config=overrides)
    runner = project.local_runner(algorithm)
    found[kind] |= {
        "algorithm": type(algorithm).__name__,
        "iteration": algorithm.iteration,
        "digests": {name: project.digest(each) for name, each in algorithm.get_weights().items()},
        "mean": str(project.filter_mean(runner, agent_id)),
        "env_config": dict(algorithm.config.env_config),
    }

    # RLlib's own env runner plays, with its filters held still, and the agent is shown the same episodes.
    if kind.startswith("old"):
        used = runner.get_policy("runner").agent_connectors["MeanStdObservationFilterAgentConnector"]
        found["syncs_the_used_filter"] = runner.filters["runner"] is used[0].filter
        runner.get_policy("runner").agent_connectors.in_eval()
        runner.sample()
        env = runner.env
    else:
        runner._env_to_module.connectors[0]._update_stats = False
        runner.sample(num_episodes=3, explore=False)
        env = runner.env.unwrapped
        env = env.envs[0].unwrapped if hasattr(env, "envs") else env  # older ones do not batch a pair
    episodes = [each for each in (env.parts[agent_id] if agent_id else env).episodes if len(each) == 8]
    agent, played, acted = agents[kind], [], []
    for episode in episodes[-2:]:
        agent.reset()
        for observation, reward, action in episode:
            played.append(action.tolist())
            acted.append(agent.act(observation, reward).tolist())
    explored = []
    for _ in range(50):  # many, since a few can all be clipped to one corner of the space
        agent.reset()
        explored.append(agent.act(observation, explore=True).tolist())
    found[kind] |= {"played": played, "acted": acted, "explored": explored}
    found[kind]["next_iteration"] = algorithm.train()["training_iteration"]
    algorithm.stop()

pair = results / "old-pair"
found["unnamed"] = refusal(load_policy, pair)
found["misspelt"] = refusal(load_policy, pair, "runer")
found["bad_key"] = refusal(
    load_algorithm, pair, config={"num_gpu": 0, "explor": False, "optimizer": {"eps": 1}}
)
state = spare_checkpoint("old-pair") / "policies/walker/policy_state.pkl"
state.write_bytes(state.read_bytes()[:2000])
found["cut"] = refusal(load_policy, state.parents[2], "walker")
answer(found)
