"""Verify a resume under another minor release of Ray, before it changes anything.

Ray does not promise that its pickles and checkpoints load in another release. So `pickles` loads all that the
driver needs, and `first_step` lets each trial take one step from its checkpoint in a scratch experiment.
"""
