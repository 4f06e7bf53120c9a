"""An attempt, which is one launch or resume, from its start to its end.

A `Session` owns what the attempt holds: the lease, the journal and the signal handlers. Under Tune a
`Supervisor` wraps the controller's methods, and tells the session what happens to each trial.

A kill is safe at any instant because of the order of effects. A checkpoint is in the journal before its trial
takes the next step, before Tune's own state names it, and before an older checkpoint is deleted.
"""
