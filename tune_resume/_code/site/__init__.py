"""The folder that a worker puts on `PYTHONPATH`, so that the processes which it starts run recorded code."""
