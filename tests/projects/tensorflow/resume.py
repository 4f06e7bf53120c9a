"""Resumes without the project, and lets the trained agent act."""

import os

from tune_resume import load_agent, safe_restore

from driver import answer

errors = safe_restore(os.environ["EXP"]).fit().errors
agent = load_agent(os.environ["EXP"])
import project  # noqa: E402 (loading has made it importable)

action = agent.act(project.Scored.observation_space.sample())
answer({"errors": errors, "model": type(agent.policy.model).__name__, "action": int(action)})
