"""State that RLlib's own restore loses."""
