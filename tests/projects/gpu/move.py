"""Goes on to an iteration with the changes in a JSON argument, and answers with the trials' errors."""

import json
import sys

from tune_resume import safe_restore

from driver import EXP, answer, start

start(num_cpus=64)
tuner = safe_restore(EXP, stop={"training_iteration": int(sys.argv[1])}, **json.loads(sys.argv[2]))
answer([str(error) for error in tuner.fit().errors])
