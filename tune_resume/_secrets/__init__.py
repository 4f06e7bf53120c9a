"""Secrets are stored as references, and are filled in again where they are used.

`finding` lists the values that a process can know to be secret. `references` replaces them by value, in
text and in the strings of pickles, so it does not matter which object held one or how it got there.
"""
