"""From what is on disk to a plan. Nothing here imports Ray or unpickles."""
