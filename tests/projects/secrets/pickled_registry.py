"""Pickles a callback as a `Tuner` does, with a registry whose creator has the key from .env."""

import pickle
from pathlib import Path

from tune_resume import RegistryCallback, ResumeRegistry

from driver import answer, refusal

key = Path(".env").read_text().strip().partition("=")[2]
registry = ResumeRegistry(capture=False)
registry.register_env("broker", lambda _: key)
data = pickle.dumps(RegistryCallback(registry))
loaded = pickle.loads(data).registry
creator = pickle.loads(loaded._bundle.registrations.entries["env", "broker"])
Path(".env").unlink()
answer([key.encode() in data, creator({}), refusal(loaded.apply)])
