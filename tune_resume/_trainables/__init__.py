"""The state of training functions and of classes other than RLlib's.

A trainable has a set-up and a loop, and a resume runs both again. The set-up draws what it drew before,
because the trial's generators start from the same state each time. At the start of the loop, its variables
are the roots of a baseline of `_state`, which a save captures and a resume fills.

`resumable` says where its loop is, and we write the checkpoint. A function with checkpoints of its own is
traced until it enters the loop that reports, and what those checkpoints lack is stored beside them.
"""
