"""Functions and classes under schedulers, retries and signals, and taken back, forked and lengthened."""

import signal
import textwrap

import pytest

from tests.lab import json_lines

pytestmark = pytest.mark.every_ray
slow = pytest.mark.slow

HEAD = """
from fitting import *
from ray.tune import schedulers
from tune_resume import check, fork, safe_restore
from driver import EXP, start
start()
"""
KINDS = ["looping", "saving", "Stepping"]
KEYS = ("epoch", "loss", "data", "noise", "weight", "rate", "steps", "total")


def start(lab, program):
    lab.copy("resumable/fitting.py")
    return lab.start(HEAD + textwrap.dedent(program))


def run(lab, program):
    return start(lab, program).finish()


def trials(lab, name="exp"):
    files = sorted((lab.results / name).glob("*/result.json"))
    return [[{key: row[key] for key in KEYS} for row in json_lines(file)] for file in files]


def column(rows, key):
    return [row[key] for row in rows]


def passes(lab):
    return json_lines(lab.root / "passes")


def assert_counts_on(rows, count=6):
    assert column(rows, "epoch") == column(rows, "steps") == [*range(1, count + 1)]
    assert column(rows, "total") == [sum(range(epoch)) for epoch in range(1, count + 1)]


@slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_signal_saves_and_no_pass_is_taken_twice(shared_lab, kind):
    lab = shared_lab
    (lab.root / "hold-3").touch()
    job = start(lab, f"fit({kind}, {{}})")
    job.wait_until(lambda: 3 in passes(lab))
    job.signal_driver(signal.SIGTERM)
    job.wait_until(lambda: "Stopping." in job.output)
    (lab.root / "hold-3").unlink()
    job.finish(expect=None)
    assert len(passes(lab)) < 6
    run(lab, "safe_restore(EXP).fit()")
    [rows] = trials(lab)
    assert_counts_on(rows)
    assert passes(lab) == [*range(1, 7)] and len(set(column(rows, "data"))) == 1


@slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("reuse", [False, True])
def test_a_clone_gets_its_donors_data_and_moments_with_its_own_rate_and_noise(shared_lab, kind, reuse):
    run(
        shared_lab,
        f"""
        pbt = schedulers.PopulationBasedTraining(
            "training_iteration", perturbation_interval=3, quantile_fraction=0.5, synch=True,
            custom_explore_fn=lambda config: config | {{"lr": 0.5}},
        )
        space = {{"score": tune.grid_search([1, 0]), "epochs": 5, "lr": 0.1, "samples": 50_000}}
        assert not fit({kind}, space, metric="score", mode="max", scheduler=pbt, reuse_actors={reuse}).errors
        """,
    )
    donor, clone = trials(shared_lab)
    assert_counts_on(donor, 5)
    assert_counts_on(clone, 5)
    assert clone[2]["data"] != donor[2]["data"] and column(clone[3:], "data") == column(donor[3:], "data")
    assert len(set(column(donor, "data"))) == 1 and clone[3]["noise"] != donor[3]["noise"]
    assert column(clone, "rate") == [0.1] * 3 + [0.5] * 2 and column(donor, "rate") == [0.1] * 5


@slow
@pytest.mark.parametrize("kind", KINDS)
def test_trials_that_hyperband_pauses_take_the_steps_of_plain_ones(shared_lab, kind):
    run(
        shared_lab,
        f"""
        space = {{"seed": tune.grid_search([*range(6)]), "epochs": 9}}
        hyperband = schedulers.HyperBandScheduler(max_t=4, reduction_factor=2)
        options = {{"metric": "loss", "mode": "min", "scheduler": hyperband, "reuse_actors": True}}
        assert not fit({kind}, space, **options).errors
        fit({kind}, space, "plain", ours=False, reuse_actors=True)
        """,
    )
    ours, plain = trials(shared_lab), trials(shared_lab, "plain")
    assert [whole[: len(rows)] for rows, whole in zip(ours, plain, strict=True)] == ours
    lasts = [json_lines(file)[-1] for file in shared_lab.experiment.glob("*/result.json")]
    assert any(row["iterations_since_restore"] < row["training_iteration"] for row in lasts)
    assert len(passes(shared_lab)) == sum(map(len, ours + plain))


@slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_retry_keeps_the_data_and_goes_on_from_the_checkpoint(shared_lab, kind):
    (shared_lab.root / "fail-4").touch()
    run(
        shared_lab,
        f"""
        run = {{"failure_config": api.FailureConfig(max_failures=1)}}
        if {kind} is Stepping:
            run["checkpoint_config"] = api.CheckpointConfig(checkpoint_frequency=3)
        assert not fit({kind}, {{"every": 3}}, run=run).errors
        """,
    )
    [rows] = trials(shared_lab)
    assert_counts_on(rows)
    assert passes(shared_lab) == [1, 2, 3, 4, 4, 5, 6] and len(set(column(rows, "data"))) == 1


@slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_trial_goes_back_is_forked_with_another_rate_and_trains_longer(shared_lab, kind):
    lab = shared_lab
    run(
        lab,
        f"""
        import shutil
        every = {{"checkpoint_config": api.CheckpointConfig(checkpoint_frequency=2)}}
        fit({kind}, {{"every": 2, "lr": 0.1, "epochs": 6}}, run=every if {kind} is Stepping else None)
        shutil.copytree(EXP, EXP + "-first")
        safe_restore(fork(EXP, EXP + "-fork", checkpoint=2), config={{"lr": 0.5}}).fit()
        safe_restore(EXP, checkpoint=4).fit()
        safe_restore(EXP, config={{"epochs": 8}}).fit()
        safe_restore(EXP, config={{"epochs": 8}}).fit()
        """,
    )
    [first], [forked], [longer] = (trials(lab, name) for name in ("exp-first", "exp-fork", "exp"))
    assert passes(lab) == [*range(1, 7), *range(3, 7), 5, 6, 7, 8]
    assert_counts_on(longer, 8)
    assert longer[:6] == first and len(set(column(longer, "data"))) == 1
    assert_counts_on(forked)
    assert column(forked, "rate") == [0.1] * 2 + [0.5] * 4
    assert forked[2]["loss"] == first[2]["loss"] and forked[2]["weight"] != first[2]["weight"]


@slow
def test_a_reseeded_function_that_is_interrupted_at_its_first_checkpoint_is_not_reseeded_again(shared_lab):
    run(
        shared_lab,
        """
        fit(saving, {})
        safe_restore(EXP, checkpoint=2, reseed=True, stop={"training_iteration": 3}).fit()
        fork(EXP, EXP + "-fork")
        for path in (EXP, EXP + "-fork"):
            safe_restore(path, stop={"training_iteration": 5}).fit()
        """,
    )
    assert trials(shared_lab) == trials(shared_lab, "exp-fork") and len(trials(shared_lab)[0]) == 5


@slow
def test_two_saves_with_no_step_between_them_give_one_checkpoint(shared_lab):
    job = run(
        shared_lab,
        """
        class AskingTwice(schedulers.FIFOScheduler):
            def on_trial_result(self, tune_controller, trial, result):
                if result["epoch"] == 3:
                    saves = [tune_controller._schedule_trial_save(trial) for _ in range(2)]
                    answer([save.resolve().checkpoint.path for save in saves])
                return self.CONTINUE

        assert not fit(looping, {}, scheduler=AskingTwice()).errors
        """,
    )
    assert job.answer[0] == job.answer[1]
    assert_counts_on(*trials(shared_lab))


def test_checkpoints_are_ranked_and_hold_the_weights_but_not_the_data(shared_lab):
    job = run(
        shared_lab,
        """
        keep = api.CheckpointConfig(num_to_keep=2, checkpoint_score_attribute="noise")
        space = {"every": 1, "samples": 500_000}
        in_one_actor = {"num_samples": 2, "max_concurrent_trials": 1, "reuse_actors": True}
        results = fit(looping, space, run={"checkpoint_config": keep}, **in_one_actor)
        best = [result.get_best_checkpoint("noise", "max") for result in results]
        answer([torch.load(f"{one.path}/net.pt")["weight"].sum().item() for one in best])
        """,
    )
    first, second = trials(shared_lab)
    assert job.answer == [max(rows, key=lambda row: row["noise"])["weight"] for rows in (first, second)]
    assert first[0]["data"] != second[0]["data"] and first[0]["noise"] != second[0]["noise"]
    assert (
        4 <= len(list(shared_lab.experiment.glob("*/checkpoint_*"))) <= 6
    )  # and the last, if it is not among them
    assert sum(file.stat().st_size for file in shared_lab.experiment.rglob("*")) < 2_000_000


@slow
def test_a_trial_saves_by_the_clock_and_as_a_rule_ends_it(shared_lab):
    run(
        shared_lab,
        """
        def slowly(config):
            count = 0
            for _ in resumable(range(100)):
                time.sleep(0.3)
                count += 1
                if count == 3:
                    config["saved"] = len(list(Path(EXP).glob("*/checkpoint_*")))
                api.report({"count": count, "saved": config.get("saved")})

        fit(slowly, {}, ours={"checkpoint_every_s": 0.1}, run={"stop": {"training_iteration": 4}})
        safe_restore(EXP, stop={"training_iteration": 6}).fit()
        """,
    )
    [file] = shared_lab.experiment.glob("*/result.json")
    rows = json_lines(file)
    assert column(rows, "count") == [*range(1, 7)] and rows[2]["saved"] > 0
    assert column(rows, "iterations_since_restore") == [1, 2, 3, 4, 1, 2]


@slow
def test_without_the_callback_it_says_so_and_with_state_off_it_only_iterates(shared_lab):
    job = run(
        shared_lab,
        """
        fit(looping, {"seed": 0, "every": 1}, "plain", ours=False)
        fit(looping, {"seed": 0, "every": 1}, "off", ours={"state": "off"})
        fit(looping, {"seed": 0, "every": 1})
        fit(saving, {"seed": 0}, "own-off", ours={"state": "off"})
        fit(saving, {"seed": 0}, "own")
        """,
    )
    assert job.output.count("Add tune_resume.RegistryCallback()") == 1
    for name in ("off", "exp", "own-off", "own"):
        assert trials(shared_lab, name) == trials(shared_lab, "plain")
    assert not any(shared_lab.results.glob("off/*/checkpoint_*"))
    assert any(shared_lab.results.glob("own/*/*/*variables")) and not any(
        shared_lab.results.glob("own-off/*/*/*variables")
    )


@slow
def test_what_cannot_be_carried_is_named_at_the_first_checkpoint_and_fails_nothing(shared_lab):
    job = run(
        shared_lab,
        """
        def awkward(config):
            loader = torch.utils.data.DataLoader(range(8), 4, num_workers=1, persistent_workers=True)
            stream = (number for number in range(100))
            for _ in resumable(range(3), every=1):
                api.report({"sum": int(sum(loader).sum()) + next(stream)})

        assert fit(awkward, {})[0].metrics["sum"] == 30
        """,
    )
    assert job.output.count("awkward.stream cannot be saved (it holds a generator)") == 1
    assert job.output.count("awkward.loader cannot be saved (with persistent_workers=True") == 1


@slow
def test_a_loop_that_would_begin_again_is_named_with_its_line(shared_lab):
    job = run(
        shared_lab,
        """
        def counts_outside(config):
            for number, _ in enumerate(resumable(range(3))):
                api.report({"number": number})

        def in_a_plain_loop(config):
            for fold in range(2):
                for _ in resumable(range(3)):
                    api.report({"fold": fold})

        def from_zero(config):
            api.get_checkpoint()
            for epoch in range(config["epochs"]):
                with tempfile.TemporaryDirectory() as folder:
                    Path(folder, "model").write_text("weights")
                    api.report({"epoch": epoch}, checkpoint=api.Checkpoint.from_directory(folder))

        answer([str(fit(one, {}, one.__name__)[0].error) for one in (counts_outside, in_a_plain_loop)])
        fit(from_zero, {"epochs": 3})
        safe_restore(EXP, config={"epochs": 4}).fit()
        """,
    )
    lines = (shared_lab.project / "main.py").read_text().splitlines()
    [fold, epoch] = [
        number for number, line in enumerate(lines, 1) if "for fold" in line or "for epoch" in line
    ]
    assert "resumable(enumerate(items))" in job.answer[0]
    assert f"main.py:{fold}, which would begin again" in job.answer[1]
    assert "saved at epoch = 2, and its loop at " in job.output
    assert f"main.py:{epoch} goes on with epoch = 0" in job.output


@slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_rehearsal_finds_the_resume_exact(shared_lab, kind):
    job = run(shared_lab, f"report = check({kind}, {{}}, resume=True); answer([report.exact, str(report)])")
    assert job.answer[0] is True and (kind == "saving" or "and so are the weights" in job.answer[1])


@slow
def test_coverage_and_a_profiler_see_the_whole_function(shared_lab):
    job = run(
        shared_lab,
        """
        def measured(config):
            import cProfile, pstats, coverage, fitting

            measuring = coverage.Coverage(data_file=None, include=fitting.__file__)
            measuring.start()
            with cProfile.Profile() as profile:
                saving(config)
            measuring.stop()
            calls = {key[2]: value[0] for key, value in pstats.Stats(profile).stats.items()}
            lines = measuring.get_data().lines(fitting.__file__)
            with open(this_lab() / "seen", "a") as file:
                print([calls["take_pass"], sorted(lines)], file=file)

        fit(measured, {"epochs": 3}, "plain", ours=False)
        fit(measured, {"epochs": 3})
        safe_restore(EXP, config={"epochs": 6}).fit()
        """,
    )
    plain, ours, resumed = json_lines(shared_lab.root / "seen")
    assert plain == ours and resumed[0] == 3 and set(resumed[1]) > set(plain[1]), job.output
    assert_counts_on(*trials(shared_lab))
