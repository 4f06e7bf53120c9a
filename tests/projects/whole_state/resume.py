"""Resumes from the path alone, and answers with the trials' errors."""

from tune_resume import safe_restore

from driver import EXP, answer, start

start(num_cpus=64)
answer([str(error) for error in safe_restore(EXP).fit().errors])
