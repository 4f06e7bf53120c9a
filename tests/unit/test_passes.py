"""`resumable` outside Tune."""

import itertools

import pytest
from tqdm import tqdm

from tune_resume import ResumeError, resumable


def test_it_only_iterates_and_says_nothing(caplog):
    assert list(resumable(range(3), every=2)) == [0, 1, 2]
    assert list(itertools.islice(resumable(itertools.count(5)), 2)) == [5, 6]
    assert tqdm(resumable("abc"), disable=True).total == 3 and not caplog.records


def test_a_whole_number_of_passes_may_be_a_float():
    assert list(resumable([1], every=1e3)) == [1]


@pytest.mark.parametrize("every", [0, -1, 1.5, "2", True, float("nan"), float("inf")])
def test_any_other_number_is_refused(every):
    with pytest.raises(ResumeError, match="Pass a whole number of passes"):
        resumable(range(3), every=every)


def test_a_count_in_place_of_items_is_refused():
    with pytest.raises(ResumeError, match=r"resumable\(range\(epochs\)\)"):
        resumable(10)
