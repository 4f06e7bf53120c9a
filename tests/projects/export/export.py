"""Exports each agent that the arguments name, and answers with the refusals."""

import sys

from tune_resume import ResumeError, export_agent

from driver import RESULTS, answer

refusals = {}
for name in sys.argv[1:]:
    try:
        export_agent(RESULTS / name, RESULTS / f"{name}.onnx", "right" if name.endswith("pair") else None)
    except ResumeError as error:
        refusals[name] = f"{type(error).__name__}: {error}"
answer(refusals)
