"""`tune-resume plot`: `curves` finds what to draw, and `drawing`, which alone needs matplotlib, draws it."""
