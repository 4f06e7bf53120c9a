"""A trial crashes at a rare draw of its env. Tune retries it, or with "resume" a resume does."""

import sys

from cases import config_of
from runs import Cursed, Looking, air, fit

from tune_resume import safe_restore

from driver import EXP, answer, start

start()
stack, way = sys.argv[1:]
config = config_of(f"PPO {stack} curriculum", env=Cursed, callbacks=Looking, evaluation_interval=None, seed=1)
results = fit("PPO", config, 4, failure_config=air.FailureConfig(max_failures=int(way == "retry")))
if way == "resume":
    assert results.errors
    results = safe_restore(EXP, resume_errored=True).fit()
answer({"errors": len(results.errors), **results[0].metrics["seen"]})
