"""Loading a trained algorithm, policy or agent from an experiment's path."""
