"""The files that we keep beside an experiment. Nothing here imports Ray."""
