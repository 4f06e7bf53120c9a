"""Small helpers that every layer may import, and that know nothing of the record and do not import Ray.

The most used are `containment`, which turns a failure of ours into a warning so that it never ends the
user's run, and `wording`, which spells a message for either Python or the command line.
"""
