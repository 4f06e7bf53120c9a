"""A hand-written training loop as an experiment of one trial, recorded and repaired like any other.

`resume_or_build` has no controller, so this package drives the same plan, journal and checkpoints itself.
`launch` records the run and returns its `LoopSession`. `train_hooks` then wraps the algorithm's `train`, and
saves as a call begins, because only then has the loop's body finished with the iteration before.

The script runs again at every start, so its code and its config are compared with the checkpoint's, and are
never taken from the record.
"""
