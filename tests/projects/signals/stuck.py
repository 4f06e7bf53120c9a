"""Gets the signals in argv, in order, and never reacts to them. OPTIONS says how it listens."""

import json
import os
import signal
import sys
import time

from tune_resume._run.signals import handlers as signals

from driver import answer


def last_words():
    answer([stop.signal_name, stop.is_overdue])
    time.sleep(options.get("storage_hangs_s", 0))


options = json.loads(os.environ["OPTIONS"])
signals.CLEAN_UP_S, signals.BEFORE_EXIT_S = 0.05, 0.3
stop = signals.StopRequest({}, options["save_within_s"], last_words)
stop.listen(is_loop=options.get("is_loop", False))
for name in sys.argv[1:]:
    signal.raise_signal(signal.Signals[name])
if options.get("has_ended"):
    stop.put_back()
time.sleep(options.get("lives_s", 60))
