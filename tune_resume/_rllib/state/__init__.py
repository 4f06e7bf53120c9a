"""Save and restore the state that RLlib's checkpoints leave out, so that a resume goes on exactly.

RLlib saves weights and little else. So we carry everything that the algorithm, its env runners and its
learners hold, except what `internals` lists as machinery. These three are the *owners* of the state, and each
has a *role*: "algorithm", "runner", "evaluator" or "learner". A `Process` captures the owners in one process
with the engine in `_state`. The `Carrier` gathers all processes and the replay buffers into the checkpoint.

What was learned always comes back. The episodes in flight and the random generators come back only if nothing
has changed: a trial that failed would fail again, and PBT's clones must not be twins.
"""
