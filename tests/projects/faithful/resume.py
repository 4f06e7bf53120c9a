"""Resumes the killed experiment, and the copy that was made of a running one."""

import os

from tune_resume import safe_restore

from driver import EXP, answer, summary

results = safe_restore(EXP).fit()
out = {"exp": summary(results), "weights": [repr(result.config["weights"]) for result in results]}
out["copied"] = summary(safe_restore(os.environ["RESULTS"] + "/copied").fit())
answer(out | {"left": os.getenv("SCALE")})
