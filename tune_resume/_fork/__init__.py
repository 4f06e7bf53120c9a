"""Writes one trial, up to one checkpoint, as an experiment of its own.

A fork copies the trial's checkpoints and the blobs that they need, and checks each file on the way. The
trial's history becomes the baseline of the fork's first attempt, so the fork needs no journal of its own
yet. The original is only read, so it may still be running. Nothing is unpickled, and Ray is not imported.
"""
