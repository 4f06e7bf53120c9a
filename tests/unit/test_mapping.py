"""Which agents a policy acts for, under mapping functions that are not fixed."""

import random
from types import SimpleNamespace

import numpy as np
import pytest

from tests.stacks import HAS_NEW_STACK
from tune_resume._rllib.mapping import agents_of

pytestmark = [pytest.mark.lengthy, pytest.mark.skipif(not HAS_NEW_STACK, reason="needs the new API stack")]


@pytest.mark.parametrize(
    ("mapping", "expected"),
    [
        (lambda agent, episode: "main" if agent == 1 else "other", [1]),
        (lambda agent, episode: "main" if hash(episode.id_) % 2 == agent else "other", [0, 1]),
        (lambda agent, episode: "main" if agent and int(episode.id_, 16) % 50 == 7 else "other", [1]),
        (lambda agent, episode: random.choice(["main", "other"]), [0, 1]),
        (lambda agent, episode: np.random.choice(["main", "other"], p=[0.02, 0.98]), [0, 1]),
        (lambda agent, episode: episode.custom_data["sides"][agent], []),
    ],
)
def test_the_answer_is_always_the_same_and_draws_no_random_number(mapping, expected):
    before = random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]
    config = SimpleNamespace(policy_mapping_fn=mapping)
    assert [agents_of("main", [0, 1], config) for _ in range(20)] == [expected] * 20
    assert (random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]) == before
