"""Reads an experiment's folder into an `Experiment`: its trials, their results and their checkpoints.

The journal's events are applied in order to a `TrialState` for each trial. A summary caches the outcome, so
that a reader need not parse a long journal. Where the journal is damaged or behind, the trials' folders fill
the gaps, or Tune's own state takes its place.

A resume, `status`, `doctor`, `fork` and the loaders all read an experiment here, so they cannot disagree.
Reading changes no file, unpickles nothing and does not import Ray.
"""
