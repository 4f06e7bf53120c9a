"""Load a trained algorithm, policy or agent from an experiment's path.

`selection` finds the checkpoint and the code that was recorded with it. `building` then builds the object
under that code, on the CPU and without actors. RLlib's own `from_checkpoint` is not used, because it takes no
changes to the config and, on the new API stack, replaces a class that it cannot import with its base class.
"""
