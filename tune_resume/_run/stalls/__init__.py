"""Notice a trial that hangs, and have it go on from its last checkpoint: the option `stalled_after`.

`detection` runs in the driver. A trial has stalled if one of Tune's calls to its actor takes too long. The
driver then collects the `stacks` of the trial's processes and kills the actor. Tune sees a failure, and
restores the trial as after any other. The steps since the checkpoint run again, and Tune is not shown them a
second time, so that the logs and the scheduler see each step once.
"""
