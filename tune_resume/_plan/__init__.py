"""Decides what a resume will do, before it does anything.

A `Plan` says which checkpoint each trial goes on from, and which files have to be set aside or cut for that.
A `Problem` is a reason to refuse the resume, or to warn. Finding either changes no file, unpickles nothing
and does not import Ray. So a refusal leaves the folder as it was, and `doctor` uses the same code.
"""
