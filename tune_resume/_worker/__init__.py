"""What each process of an experiment is given as it starts, and what it tells the driver.

The driver pickles a `Setup`, and Ray runs it in each actor as the worker setup hook. It installs the recorded
code, the registrations and the secrets, and wraps the calls of Ray that report and store checkpoints.

Every actor's start pays for what `setup` imports, so a module that only some trials need is imported where
it is used. The hook imports neither numpy nor Tune, as Ray has not yet limited the threads and the GPUs.
"""
