"""The record: the files that tune_resume keeps in an experiment's folder, from which it resumes.

Each launch or resume adds an `Attempt`, which names its code and arguments by the hashes of `Blobs`. While
the attempt runs, a journal takes the events of its trials. `Record` owns the layout, and `docs/dev/record.md`
describes it.

All storage is reached through `Folder`, over `pyarrow.fs`. The record needs neither append nor rename, as
object stores have neither. A checksum or a hash exposes a write that a kill has cut short.
Nothing here imports Ray.
"""
