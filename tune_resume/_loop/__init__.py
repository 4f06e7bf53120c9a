"""A hand-written training loop as an experiment of one trial, recorded and repaired like any other."""
