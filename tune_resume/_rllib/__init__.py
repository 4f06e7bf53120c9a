"""RLlib: metrics, loading and preflight checks."""
