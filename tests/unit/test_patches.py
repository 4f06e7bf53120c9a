"""The one way to patch Ray, and the look-up of names behind it."""

import functools
import inspect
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


@pytest.fixture
def toy(monkeypatch):
    """A module with the class `Runner`, and a function that lists its members in the contract table."""
    module = types.ModuleType("toy")
    module.Runner = type("Runner", (), {})
    monkeypatch.setitem(sys.modules, "toy", module)

    def list_members(loss="The feature is off", **members):
        names = [contract.Name("f", loss, "toy:Runner", name, "", listed) for name, listed in members.items()]
        monkeypatch.setattr(contract, "table", lambda: names)

    return module.Runner, list_members


def passing_on(function):
    return functools.wraps(function)(lambda *args, **options: function(*args, **options))


def in_an_actor(function):
    signature = inspect.signature(function)
    added = inspect.Parameter("_ray_trace_ctx", inspect.Parameter.KEYWORD_ONLY, default=None)
    function.__signature__ = signature.replace(parameters=[*signature.parameters.values(), added])
    return function


@pytest.mark.parametrize(
    ("listed", "method", "fits"),
    [
        ("trial", lambda self, trial: None, True),
        ("trial", staticmethod(lambda trial: None), True),
        ("trial", classmethod(lambda cls, trial: None), True),
        ("trial", in_an_actor(lambda self, trial: None), True),
        ("trial", passing_on(lambda self, trial: None), True),
        ("trial", lambda *args, **options: None, True),  # another tool's wrapper, which hides Ray's own
        ("trial", lambda self, *args, urgent=False: None, False),
        ("trial", passing_on(lambda self, trial, urgent=False: None), False),
        ("trial", lambda self, trial, urgent=False: None, False),
        ("trial", lambda self, trial, **options: None, False),
        ("trial", lambda self, job: None, False),
        ("trial", lambda self: None, False),
        ("trial", lambda self, *, trial: None, False),
        ("trial=", lambda self, *, trial: None, True),
        ("trial force", lambda self, force, trial: None, False),
        ("trial ...", lambda self, trial, urgent=False, **options: None, True),
        ("trial ...", lambda self, trial, urgent: None, False),
        ("*", lambda self, job, urgent: None, True),
    ],
)
def test_a_method_is_patched_only_if_it_has_the_listed_parameters(listed, method, fits, toy):
    runner_class, list_members = toy
    runner_class.stop = method
    list_members(stop=tuple(listed.split()))
    runner = runner_class()
    if fits:
        contract.require("f")
        patch(runner, "stop", lambda _: "ours")
    else:
        with pytest.raises(UnsupportedRay, match=r"lacks toy\.Runner\.stop\(trial.*it has stop\("):
            contract.require("f")
        with pytest.raises(UnsupportedRay):
            patch(runner, "stop", lambda _: "ours")
    assert (runner.stop == "ours") == fits


@pytest.mark.contained("Saving and restoring are off")
def test_a_changed_method_leaves_those_that_work_with_it_unpatched(toy, caplog):
    runner_class, list_members = toy
    runner_class.save = lambda self: "saved"
    runner_class.restore = lambda self, path, strict=False: "restored"
    list_members("Saving and restoring are off", save=(), restore=("path",))
    patch_on_import("toy:Runner.save", lambda save: lambda self: "ours")
    patch_on_import("toy:Runner.restore", lambda restore: lambda self, path: "ours")
    assert runner_class().save() == "saved"
    assert runner_class().restore("path", strict=True) == "restored"
    assert caplog.text.count("Saving and restoring are off") == 1


def test_a_patch_of_ours_is_not_taken_for_a_change_of_rays():
    from tune_resume._ray import placeholder_names

    with placeholder_names.hashed_with("sha1"):
        contract.require("other ray")
