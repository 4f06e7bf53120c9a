"""Play an episode with the trained policy alone: python act.py ~/ray_results/old_stack"""

import sys

from ssa import SSAEnv

from tune_resume import load_agent, load_algorithm

# The agent flattens and filters each observation, and carries the GRU's state.
agent = load_agent(sys.argv[1])
env, observations, actions, done = SSAEnv(), [], [], False
observation, _ = env.reset(seed=0)
agent.reset()
while not done:
    observations.append(observation)
    actions.append(int(agent.act(observation)))
    observation, _, terminated, truncated, _ = env.step(actions[-1])
    done = terminated or truncated
print("agent:    ", *actions)

# The whole algorithm chooses the same. (On Ray 2.8 it may not: there this method skips the filter.)
algorithm = load_algorithm(sys.argv[1])
state, actions = algorithm.get_policy().get_initial_state(), []
for observation in observations:
    action, state, _ = algorithm.compute_single_action(observation, state, explore=False)
    actions.append(int(action))
print("algorithm:", *actions)
