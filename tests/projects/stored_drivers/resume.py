"""Resume the experiment from its path alone, and answer with each trial's last result."""

from tune_resume import safe_restore

from driver import EXP, answer, start

start()
results = safe_restore(EXP).fit()
assert not results.errors, results.errors
answer([[r.metrics["training_iteration"], r.metrics["value"]] for r in results])
