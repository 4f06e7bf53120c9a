"""`tune-resume run`: keep an unedited script running.

Two processes take part. They talk through the files that `exchange` describes.

The command's own process only waits, and imports neither Ray nor pyarrow. `restarts` starts the driver, and
starts it again if it dies. `processes` knows what is left to end, and `signals` passes signals on.

The `driver` runs the script as `__main__`. `calls` wraps `tune.run`, which `Tuner.fit` calls too, so that a
call either gets the callback or resumes. Names cannot tell which, since they may hold the time. So `runs`
notes each experiment under the place in the script that started it, which `call_sites` works out.
`internals` notices the death of a Ray that the script has started.
"""
