"""Play an episode with the trained module alone: python act.py ~/ray_results/new_stack"""

import sys

from corridor import Corridor

from tune_resume import load_agent

agent = load_agent(sys.argv[1])  # the RLModule, behind the trained observation filter
env, steps, done = Corridor(), 0, False
observation, _ = env.reset()
agent.reset()
while not done:
    observation, _, terminated, truncated, _ = env.step(agent.act(observation))
    steps, done = steps + 1, terminated or truncated
print(f"{type(agent.policy).__name__} reached position {env.position} of {env.length} in {steps} steps")
