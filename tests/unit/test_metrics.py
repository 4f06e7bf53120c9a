"""The guard against RLlib's real aggregation code, without a cluster."""

import pickle
import subprocess
import sys
import threading
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

from tests.stacks import OLD, on_new_stack
from tune_resume._rllib import metrics
from tune_resume.errors import InvalidMetric, ResumeError


@pytest.fixture(autouse=True)
def _guarded(monkeypatch):
    monkeypatch.setattr(metrics, "_warned", set())
    metrics.guard("sanitize")
    yield
    metrics.guard("off")


def tensor(value):
    import torch

    return torch.tensor(value, requires_grad=True)


def summarized(*values, **options):
    from ray.rllib.evaluation.metrics import RolloutMetrics, summarize_episodes

    episodes = [RolloutMetrics(custom_metrics={"m": value}) for value in values]
    return summarize_episodes(episodes, **options)["custom_metrics"]


def loggers():
    return pytest.importorskip("ray.rllib.utils.metrics.metrics_logger").MetricsLogger


def aggregated(*values, runners=1, **options):
    """Log as env runners do, then merge, checkpoint and compile as the algorithm does."""
    root, results = loggers()(root=True), []
    for _ in range(runners):
        runner = loggers()()
        for value in values:
            runner.log_value("m", value, **options)
        results.append(runner.reduce())
    root.aggregate(results)
    root.get_state()
    return root.compile()


STACKS = pytest.mark.parametrize("stack", [OLD, "new"])  # `aggregated` knows only the newest logger


def mean_on(stack, *values):
    if stack == "new":
        return aggregated(*values, reduce="mean")
    return {key.removesuffix("_mean"): v for key, v in summarized(*values).items() if key.endswith("_mean")}


@STACKS
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (lambda: [1, None, 3], {"m": 2}),
        (lambda: [None], {}),
        (lambda: [Decimal(1), Fraction(3)], {"m": 2}),
        (lambda: [2**70], {"m": 2.0**70}),
        (lambda: [tensor(1.0), 3, tensor([2.0, 2.0])], {"m": 2}),
        (lambda: [[tensor(1.0), None, 3]], {"m": 2}),
        (lambda: [[], [2], [1, 2, 3], 2], {"m": 2}),
        (lambda: [{"a": 1, "b": {"c": 5, 7: None}}, {"a": 3}, 4], {"m/a": 2, "m/b/c": 5, "m": 4}),
    ],
    ids=["none", "only none", "decimal", "huge", "tensors", "mixed list", "varying", "dict"],
)
def test_number_like_values_that_break_rllib_are_aggregated(stack, values, expected, caplog):
    assert mean_on(stack, *values()) == expected
    assert "custom metric" not in caplog.text
    metrics.guard("off")
    with pytest.raises((TypeError, ValueError, RuntimeError)):
        mean_on(stack, *values())


@STACKS
@pytest.mark.parametrize(
    ("value", "kind"),
    [("1.5", "str"), ([[1], [1, 2]], "ragged list"), ({1}, "set"), (threading.Lock(), "lock")],
)
def test_other_values_stay_out_with_one_warning_or_raise(stack, value, kind, caplog):
    for _ in range(2):
        assert mean_on(stack, 1, value, 3, value) == {"m": 2}
    assert caplog.text.count(f"'m' ({kind})") == 1
    metrics.guard("raise")
    with pytest.raises(InvalidMetric, match=rf"'m' \({kind}\)"):
        mean_on(stack, 1, value)


@pytest.mark.every_ray
@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize(
    "values", [[0.1, np.float32(0.7), float("nan"), True, 3], [[1, 2.5], (3, np.nan), np.array([0.3, 4])]]
)
def test_the_old_stack_aggregates_numbers_exactly_as_without_us(values, keep):
    guarded = summarized(*values, keep_custom_metrics=keep)
    metrics.guard("off")
    assert repr(guarded) == repr(summarized(*values, keep_custom_metrics=keep))


@pytest.mark.parametrize("reduce", [None, "mean", "min", "max", "sum", "lifetime_sum"])
def test_the_new_stack_aggregates_numbers_exactly_as_without_us(reduce):
    values = [0.1, np.float32(0.7), float("nan"), True, np.uint8(3)]
    guarded = aggregated(*values, reduce=reduce, runners=2)
    metrics.guard("off")
    assert repr(guarded) == repr(aggregated(*values, reduce=reduce, runners=2))


@pytest.mark.parametrize(
    ("reduce", "expected"), [("min", 1), ("max", 5), ("sum", 9), ("percentiles", {50: 3})]
)
def test_the_elements_of_lists_go_through_the_chosen_reducer(reduce, expected):
    options = {"percentiles": [50]} if reduce == "percentiles" else {}
    assert aggregated([1, 5], [], np.nan, [3], reduce=reduce, **options) == {"m": expected}


def test_unreduced_items_pass_untouched_unless_they_cannot_travel(caplog):
    items = ["text", None, {"a": [[1], [2, 3]]}]
    assert aggregated(*items, threading.Lock(), reduce="item_series") == {"m": items}
    assert "'m' (unpicklable lock)" in caplog.text
    assert aggregated("text", reduce="item", runners=2) == {"m": "text"}


def test_log_dict_with_lists_and_clashing_keys_can_be_checkpointed(caplog):
    root = loggers()(root=True)
    root.log_dict({"list": [1, 2], "none": None, "text": "a", "single": 1})
    root.log_dict({"list": 3, "single": {"now": 2}})
    assert root.peek(("list", 1)) == 2
    assert sorted(root.get_state()["stats"]) == ["list--0", "list--1", "single"]
    assert all(f"{key!r} (" in caplog.text for key in ("text", "list", "single/now"))


@on_new_stack
@pytest.mark.parametrize("part", [0, 1.5, None, False, Fraction(1, 2)], ids=repr)
def test_statistics_whose_keys_are_not_text_are_saved_and_keep_their_keys(part):
    is_newer = hasattr(loggers(), "aggregate")  # Ray 2.44 has other names, and no kind of logger for the root

    def report(root):
        buffer = loggers()()
        with buffer.log_time(("seconds", part)):  # which passes no guard, like RLlib's own `log_value`
            buffer.log_value("steps", 2, reduce="lifetime_sum" if is_newer else "sum")
        merge = root.aggregate if is_newer else root.merge_and_log_n_dicts
        merge([buffer.reduce()], key="buffer")

    saved, loaded, plain = (loggers()(root=True) if is_newer else loggers()() for _ in range(3))
    report(saved)
    state = pickle.loads(pickle.dumps(saved.get_state()))
    loaded.set_state(state)
    assert loaded.peek("buffer") == saved.peek("buffer")
    assert list(loaded.peek("buffer")["seconds"]) == [part]

    metrics.guard("off")
    plain.set_state(state)
    for root in (loaded, plain):
        report(root)
        results = root.compile() if is_newer else root.reduce(return_stats_obj=False)
        assert results["buffer"]["steps"] == 4


def test_histograms_and_media_are_kept():
    from ray.rllib.evaluation.metrics import RolloutMetrics, summarize_episodes

    video = object()
    episode = RolloutMetrics(hist_data={"h": [1, "a"], "one": 2, "array": np.ones(2)}, media={"v": video})
    result = summarize_episodes([episode, episode])
    assert result["episode_media"] == {"v": [video, video]}
    histograms = result["hist_stats"]
    assert (histograms["h"], histograms["one"], histograms["array"]) == ([1, "a"] * 2, [2, 2], [1] * 4)


@pytest.mark.every_ray
def test_metrics_of_on_learn_on_batch_are_guarded(caplog):
    from ray.rllib.utils.metrics.learner_info import LearnerInfoBuilder

    builder = LearnerInfoBuilder()
    for custom in ({"a": 1, "d": {"x": tensor(4.0)}, "l": [2], "t": "text"}, {"a": None, "l": [1, 3]}):
        builder.add_learn_on_batch_results({"tower_0": {"custom_metrics": custom}})
    assert builder.finalize()["default_policy"]["custom_metrics"] == {"a": 1, "d": {"x": 4}, "l": 2}
    assert "'t' (str)" in caplog.text


def test_an_unknown_mode_is_refused():
    with pytest.raises(ResumeError, match="Did you mean 'sanitize'"):
        metrics.guard("sanitise")


def test_a_trial_without_rllib_does_not_pay_for_its_import():
    code = "import sys; from tune_resume._rllib.metrics import guard; guard('raise'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "tune_resume._rllib.metrics" in modules
    assert not {"ray.rllib", "torch", "numpy"} & set(modules)
