"""Rehearses a resume with an env that nothing brings back."""

import sys

from cases import config_of

from tune_resume import check

from driver import answer, start

start()
report = check("PPO", config_of(f"PPO {sys.argv[1]} unrepeatable"), resume=True)
answer([report.exact, report.not_carried, str(report)])
