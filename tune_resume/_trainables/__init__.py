"""The state of training functions and of classes other than RLlib's.

A trainable has a set-up and a loop, and a resume runs both again. The set-up draws what it drew before,
because the trial's generators start from the same state each time. At the start of the loop, its variables
become the roots of a `_state` baseline, which a save captures and a resume fills.

`resumable` says where its loop is, and we write the checkpoint. A function with checkpoints of its own is
traced until it enters the loop that reports, and what those checkpoints lack is stored beside them. A class's
attributes are saved in the same two ways, depending on whether it has a `save_checkpoint`.

A worker imports only what its trial uses. The hooks load no numpy. Only `state.py`, `state_store.py`,
`rules.py` and `attributes_trial.py` import the state engine, which a function loads once it calls `resumable`
or `get_checkpoint()`, or is given a state.
"""
