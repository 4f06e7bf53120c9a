"""A worker puts this folder on `PYTHONPATH`, so that the processes which it starts run recorded code."""
