"""Thin adapters over Ray's private names, and every branch on the release of Ray.

One source runs on many releases. `contract.ini` lists each private name that we use, with its parameters and
the feature that needs it. `patches` checks that table before it changes anything, so a name that is missing
or has changed turns off only its feature.
"""
