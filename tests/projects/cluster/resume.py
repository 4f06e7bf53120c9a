"""Resumes on a new cluster."""

from tune_resume import safe_restore

from driver import EXP, answer, summary
from nodes import start_cluster

start_cluster("second")
answer(summary(safe_restore(EXP).fit()))
