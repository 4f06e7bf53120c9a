"""Launches and resumes on a node whose Python lacks tune_resume."""

from tune_resume import RegistryCallback, safe_restore

from counting import count, tuner
from driver import EXP, LAB, answer, summary
from nodes import start_cluster

start_cluster("bare", str(LAB / "bare/bin/python"))
tuner(count, {"steps": 1}, callbacks=[RegistryCallback()]).fit()
answer(summary(safe_restore(EXP, num_samples=2).fit()))
