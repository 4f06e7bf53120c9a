"""Have `WandbLoggerCallback` go on in each trial's earlier run.

Only the actor that logs a trial talks to W&B. So `runs`, in the driver, puts the trial's history and a few
messages into that actor's queue, and `actor` chooses the run and drops the steps that it has already.
"""
