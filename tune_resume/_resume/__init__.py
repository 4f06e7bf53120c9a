"""A resume under Tune, from the caller's `Request` to the trials in a new controller.

Data flows one way. `preparation` reads the record, loads its pickles and plans, and `checks` and `script`
find the reasons to refuse. None of these writes to the experiment, so a refusal leaves the folder as it was.
Only then does `execution` repair the folder and call `tune.run` as for a new experiment. Our callback's
`setup` puts the journal's trials into the controller, because Tune's own state file lags behind them.
"""
