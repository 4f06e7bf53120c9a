"""What `ResumeRegistry` refuses."""

import threading

import pytest

from tune_resume import DamagedRecord, ResumeError, ResumeRegistry


def test_mistakes_are_explained(tmp_path):
    registry, lock = ResumeRegistry(capture=False), threading.Lock()
    with pytest.raises(ResumeError, match="must be a function or a class"):
        registry.register_env("env", 3)
    with pytest.raises(ResumeError, match=r"lock.* does not pickle"):
        registry.register_env("env", lambda config: lock)
    (tmp_path / "names").write_text("cut short")
    with pytest.raises(DamagedRecord, match="not a whole saved registry"):
        ResumeRegistry.load(tmp_path / "names")
