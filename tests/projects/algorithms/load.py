"""Open the loop of each case in the arguments with every loader, and answer with what they give."""

import shutil
import sys

import recipes

from tune_resume import load_agent, load_algorithm, load_policy, policy_ids, warm_start

from driver import LAB, RESULTS, answer, start

start(num_cpus=32)
found = {}
for case in sys.argv[1:]:
    path = RESULTS / case
    moved = shutil.move(recipes.data(), str(LAB / "moved.parquet"))
    agent = load_agent(path)
    actions = [agent.act(recipes.SPACES.observation_space.sample()) for _ in range(2)]
    loaded = load_algorithm(path, config={"input": [moved]})
    warm = warm_start(recipes.config_of(case).learners(num_learners=0), {"default_policy": path}).build_algo()
    policy = load_policy(path).get_state()  # which has no target networks
    trained = loaded.learner_group.get_weights()["default_policy"]
    found[case] = {
        "ids": policy_ids(path),
        "acts": all(map(recipes.SPACES.action_space.contains, actions)),
        "algorithm": recipes.learned(loaded),
        "policy": recipes.digest(policy) == recipes.digest({name: trained[name] for name in policy}),
        "warm": recipes.learned(warm)["weights"],
    }
    loaded.stop()
    warm.stop()
answer(found)
