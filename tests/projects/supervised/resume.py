"""Resumes the experiment at a path, with room for all its trials."""

import sys

from tune_resume import safe_restore

from driver import start

start(num_cpus=32)
results = safe_restore(sys.argv[1], restart_errored=True).fit()
assert not results.errors, results.errors
