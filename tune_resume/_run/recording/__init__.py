"""Build the `Attempt` that is written into the record before any trial runs.

A resume gets only a path. So the attempt holds all that the launching process supplied: Tune's arguments, the
registered names, the source, the artifacts and the environment variables. Secrets are taken out last.
"""
