"""A resume: read, then plan, then act."""
