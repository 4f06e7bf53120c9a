"""Resumes the experiments named in the arguments under this Ray, and says how each went."""

import logging
import sys

from tune_resume import ResumeError, safe_restore

from driver import RESULTS, answer, start

outcomes, said = {}, []
handler = logging.Handler()
handler.emit = lambda record: said.append(record.getMessage())
logging.getLogger("tune_resume").addHandler(handler)
start()
for name in sys.argv[1:]:
    try:
        results = safe_restore(RESULTS / f"{name}-killed", allow_other_ray=True).fit()
        outcomes[name] = {"errors": list(map(str, results.errors)), "said": "\n".join(said)}
    except ResumeError as error:
        outcomes[name] = {"refusal": f"{type(error).__name__}: {error}"}
    said.clear()
answer(outcomes)
