"""Resumes the two forks that rewinds.py has left."""

from tune_resume import safe_restore

from driver import RESULTS, answer, refusal, start, summary

start()
more = refusal(safe_restore, RESULTS / "same", num_samples=3)
same, changed = (
    safe_restore(RESULTS / "same").fit(),
    safe_restore(RESULTS / "changed", config={"lr": 2.0}).fit(),
)
answer({"more": more, "same": summary(same), "changed": summary(changed)})
