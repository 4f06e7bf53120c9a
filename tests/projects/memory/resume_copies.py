"""Resumes the mid-run copy of each experiment that is named in argv."""

import sys

from tune_resume import safe_restore

from driver import RESULTS, answer, start, summary

start()
answer({name: summary(safe_restore(f"{RESULTS}/{name}-killed").fit()) for name in sys.argv[1:]})
