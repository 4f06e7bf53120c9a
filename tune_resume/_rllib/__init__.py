"""The features that only RLlib needs, one in each folder.

One source serves both of RLlib's API stacks and many releases. So each feature keeps RLlib's private names
in its `*internals.py`, and the names that several features use are in the `internals.py` here. Importing
RLlib takes seconds, so annotations come from `hints`, and patches wait until RLlib is imported.
"""
