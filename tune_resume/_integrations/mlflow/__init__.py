"""Have `MLflowLoggerCallback` go on in each trial's earlier run, where plain Ray would start another.

`runs` finds a trial's run by its tags, `earlier_run` logs only what the run lacks, and `store` makes a
relative tracking URI mean what it meant at the launch.
"""
