"""Resumes from the path alone, with room for all trials."""

from tune_resume import safe_restore

from driver import EXP, start

start(num_cpus=32)
assert not safe_restore(EXP).fit().errors
