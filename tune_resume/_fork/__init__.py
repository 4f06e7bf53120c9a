"""Write one trial, up to one checkpoint, as an experiment of its own. Nothing is unpickled."""
