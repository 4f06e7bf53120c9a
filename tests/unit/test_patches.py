"""The one way to patch Ray, and the look-up of names behind it."""

import sys
import types

import pytest

from tune_resume import UnsupportedRay
from tune_resume._ray import contract
from tune_resume._ray.patches import patch, patch_on_import, patched


class Controller:
    def __init__(self):
        self._limit = 1

    def step(self):
        return "step"

    @property
    def prefix(self):
        raise AssertionError("Reading this would start a cluster.")


def test_a_patch_for_a_block_leaves_no_trace_even_after_an_error():
    controller = Controller()
    with (
        pytest.raises(KeyError),
        patched(controller, "step", lambda step: lambda: step().upper()),
        patched(controller, "_limit", lambda limit: limit + 1),
    ):
        assert (controller.step(), controller._limit) == ("STEP", 2)
        raise KeyError
    assert vars(controller) == {"_limit": 1}


def test_a_name_that_has_moved_is_not_created():
    controller = Controller()
    with pytest.raises(UnsupportedRay, match="lacks _gone"):
        patch(controller, "_gone", lambda _: 1)
    assert not hasattr(controller, "_gone")


def test_members_are_found_without_an_instance_and_without_being_read():
    assert contract.has_member(Controller, "_limit")
    assert contract.has_member(Controller(), "prefix")
    assert not contract.has_member(Controller, "_gone")


@pytest.mark.parametrize(("releases", "warnings"), [("", 1), ("1.0-1.9", 0)])
@pytest.mark.contained("has no attribute")
def test_a_missing_name_costs_its_feature_a_warning_where_it_is_expected(
    releases, warnings, monkeypatch, caplog
):
    loss = f"The feature of the releases {releases!r} is off"
    monkeypatch.setattr(contract, "table", lambda: [contract.Name("f", loss, "toy:Old", "step", releases)])
    monkeypatch.setitem(sys.modules, "toy", types.ModuleType("toy"))
    patch_on_import("toy:Old.step", lambda step: step)
    patch_on_import("toy:Old.step", lambda step: step)
    assert caplog.text.count(loss) == warnings
