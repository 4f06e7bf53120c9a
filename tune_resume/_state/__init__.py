"""Capture the state of any Python objects, and restore it into newly built ones.

A `Baseline` walks the objects as their constructors left them, and gives each a path. `capture` then pickles
every attribute on its own, so that one which fails is named and costs no other. A `Restorer` fills the
objects that a new process has built at the same paths. Large values are stored by content.

A list of what to save would sooner or later forget something. So everything is saved, except what is known to
be machinery. The package knows no framework. A caller passes its roots, and `Rules` for its own classes.

Checkpoints store digests of pickles, and a pickle names the functions that load it. So a change of what goes
into a pickle or a fingerprint, even of such a function's name, makes a stored value look changed.
"""
