"""Carrying the state that checkpoints leave out, so that a resume goes on exactly."""
