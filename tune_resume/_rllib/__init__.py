"""The features that only RLlib needs, one in each folder."""
