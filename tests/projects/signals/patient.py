"""One script for a launch and its requeues. argv has the trainable's name, and `save_within_s` as JSON."""

import json
import sys

from tune_resume import RegistryCallback, resume_or_start

import counting
from driver import answer, start, summary

callback = RegistryCallback(save_within_s=json.loads(sys.argv[2]))
trainable = getattr(counting, sys.argv[1])
experiment = counting.tuner(trainable, {"x": 1, "every": 25}, stop=80, callbacks=[callback])
start()
answer(summary(resume_or_start(experiment).fit()))
