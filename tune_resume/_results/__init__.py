"""A trial's results as the journal stores them, and what a resume does with them.

Schedulers, stoppers and callbacks are shown old results again, so those must come back in the types that the
trial reported. The steps that run twice are compared with their first run, as evidence of a faithful resume.
"""
