"""Resumes from the path alone. Exits with 3 if the launch was killed before anything was recorded."""

from tune_resume import ResumeError, safe_restore
from tune_resume._record import journal

from driver import EXP, answer, start

journal.PACK_ENTRIES = 5  # so that kills also hit packs and summaries
try:
    built = safe_restore(EXP)
except ResumeError as error:
    if "Launch it again" not in str(error):
        raise
    raise SystemExit(3) from None

start()
print("READY", flush=True)
answer([[r.config.get("x"), r.metrics.get("training_iteration"), bool(r.error)] for r in built.fit()])
