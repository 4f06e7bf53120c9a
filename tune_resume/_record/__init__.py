"""The record is the set of files that we keep in an experiment's folder. Nothing here imports Ray."""
