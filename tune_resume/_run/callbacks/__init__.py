"""The user's Tune callbacks across a resume: their states, their trackers' runs and their keys."""
