"""An attempt while it runs: the launch, the session, journaling, signals and the state of the search."""
