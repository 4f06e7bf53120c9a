"""What the loaders refuse."""

import pytest

from tune_resume import ResumeError, policy_ids


def test_another_trainables_checkpoint_is_refused(tmp_path):
    checkpoint = tmp_path / "checkpoint_000000"
    checkpoint.mkdir()
    (checkpoint / "state.json").write_text("{}")
    with pytest.raises(ResumeError, match="holds no RLlib policy"):
        policy_ids(checkpoint)
