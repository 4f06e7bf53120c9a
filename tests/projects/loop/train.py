"""Runs a loop for each case in its arguments, and before them, if asked, the same without tune_resume."""

import json
import os
import sys

from looping import loop, seeded

from tune_resume import resume_or_build

from driver import RESULTS, answer, start

start(num_cpus=8)
for case in sys.argv[1:] if os.getenv("PLAIN") else ():
    plain = seeded(case).build()
    (RESULTS / f"{case}.json").write_text(json.dumps(loop(plain, f"plain {case}", 8)))
    plain.stop()
outcomes = {}
for case in sys.argv[1:]:
    with resume_or_build(seeded(case), RESULTS / case, **json.loads(os.environ["OPTIONS"])) as algorithm:
        outcomes[case] = loop(algorithm, case, 8)
        algorithm.stop()
answer(outcomes)
