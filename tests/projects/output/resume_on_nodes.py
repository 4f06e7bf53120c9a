"""Resumes on a cluster whose worker shares no cache with the driver."""

from tune_resume import safe_restore

from driver import EXP
from nodes import start_cluster

start_cluster("other")
safe_restore(EXP).fit()
