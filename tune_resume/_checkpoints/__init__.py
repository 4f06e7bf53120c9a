"""Names, checks, frees and sets aside the files of a trial's checkpoints, without unpickling them.

Ray's checkpoints leave state out, so tune_resume adds a file with that state and a JSON manifest. Large
values, such as a replay buffer, go into *pieces*: files beside the checkpoints, which later checkpoints share
while the value stays the same. Tune knows nothing of the pieces, so this package decides when a checkpoint
is whole and when a piece can be deleted.
"""
