"""Stop a run in good order on SIGTERM, SIGUSR1 or Ctrl-C.

A handler can interrupt any statement, so it only notes the request and a deadline. The training loop then
lets each trial finish its step and save. A thread forces the exit if that loop hangs past the deadline.
"""
