"""Keep the user's callbacks consistent across a resume.

A resume runs the steps after the last checkpoint again, and a callback would count or log them twice. So Tune
calls a `CallbackProxy` in place of each callback that has a state or logs to a tracker. `CallbackStates`
makes the proxies and saves their states in the journal, and `EarlierResults` tells them what earlier attempts
reported.
"""
