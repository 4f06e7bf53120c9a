"""Adding the callback breaks nothing, and says at launch what a resume will need."""

import threading

import pytest
from ray import tune

from tests.counting import attempts, expected, history, launch, trial_folders
from tests.lab import Lab
from tune_resume import RegistryCallback, ResumeError

SCRIPT = """
import threading
from ray.tune.registry import ENV_CREATOR, _global_registry
from ray.tune.schedulers import FIFOScheduler
from tune_resume._ray import pickling

RESULTS, LAB = Path(os.environ["RESULTS"]), Path(os.environ["LAB"])
out = {}

def run(name, trainable, space, callback=None, run={}, **options):
    callbacks = [callback or RegistryCallback()]
    return tuner(trainable, space, callbacks=callbacks, run={"name": name, **run}, **options).fit()

start()

@ray.remote(num_cpus=0)
class Store:
    def get(self):
        return 7

def uses_both(config, table):
    return {"value": ray.get(config["store"].get.remote()) + len(table)}

pickling.DATA_LIMIT = 1000
trainable, space = tune.with_parameters(uses_both, table=bytes(5000)), {"store": Store.remote()}
out["launched"] = run("handles", trainable, space)[0].metrics["value"]
out["not passed"] = refusal(safe_restore, RESULTS / "handles")
passed = safe_restore(RESULTS / "handles", trainable, param_space={"store": Store.remote()}, num_samples=2)
out["passed"] = [result.metrics["value"] for result in passed.fit()]

same_folder = {"trial_dirname_creator": lambda trial: "only"}
run("used", count, {"x": 1, "steps": 3}, **same_folder)
run("used", count, {"x": 2, "steps": 2}, **same_folder)
out["used"] = summary(safe_restore(RESULTS / "used").get_results())

always = lambda: RegistryCallback(checkpoint_every_s=0)
no_end = {"checkpoint_at_end": False}
run("clock", Counter, {"x": 1}, always(), stop=5, checkpoints=no_end)
run("no clock", Counter, {"x": 1}, RegistryCallback(checkpoint_every_s=None), stop=2, checkpoints=no_end)

class CannotSave(Counter):
    def save_checkpoint(self, folder):
        raise RuntimeError("not like this")

out["cannot save"] = summary(run("cannot save", CannotSave, {"x": 1}, always(), stop=3, checkpoints=no_end))

class Locks(FIFOScheduler):
    def on_trial_add(self, controller, trial):
        self.lock = threading.Lock()

out["locks"] = summary(run("locks", count, {"x": 1, "steps": 1}, scheduler=Locks()))

def which_env(config):
    return {"value": _global_registry.get(ENV_CREATOR, "same")({})}

for number in (1, 2):
    tune.register_env("same", lambda config, number=number: number)
    run(f"twin{number}", which_env, {})
out["twins"] = [safe_restore(RESULTS / f"twin{n}", num_samples=2).fit()[1].metrics["value"] for n in (1, 2)]

(LAB / "fail-3-3").touch()
run("plain", count, {"x": 3, "steps": 4})
(LAB / "fail-3-3").unlink()
out["plain"] = summary(tune.Tuner.restore(str(RESULTS / "plain"), count, resume_errored=True).fit())
out["after plain"] = summary(safe_restore(RESULTS / "plain", num_samples=2).fit())
for state in (RESULTS / "plain").glob("experiment_state*"):
    state.write_text("{")
out["restart"] = refusal(tune.Tuner.restore(str(RESULTS / "plain"), count).fit)
answer(out)
"""


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("callback"))
    job = launch(lab, SCRIPT).finish()
    return lab.results, job.answer, job.output


def test_what_cannot_be_recorded_is_named_at_launch_and_can_be_passed_again(ran):
    _, out, log = ran
    assert out["launched"] == 5007
    assert "the with_parameters argument 'table', which is over" in log
    assert 'param_space["store"] holds an actor handle (Store)' in log
    for name in ("trainable", "param_space"):
        assert f"safe_restore(path, {name}=...)" in log
        assert f"safe_restore(path, {name}=...)" in out["not passed"]
    assert out["passed"] == [5007, 5007]


def test_a_launch_into_a_used_folder_warns_and_keeps_the_two_apart(ran):
    results, out, log = ran
    assert f"{results}/used holds an earlier experiment" in log
    assert [result["value"] for result in out["used"]] == [expected(2, 2)]
    assert history(results / "used/only", "value") == [2, 6]
    assert len(list((results / "used/only").glob("checkpoint_*"))) == 2
    assert [attempt["space"]["x"] for attempt in attempts(results / "used")] == ["1", "2"]
    assert history(results / "used/tune_resume/experiment-2/replaced/1/only", "value") == [1, 3, 6]


def test_the_clock_checkpoints_class_trainables_and_keeps_the_newest_two(ran):
    results, *_ = ran
    assert sorted(p.name for p in results.glob("clock/*/checkpoint_*")) == [
        "checkpoint_000003",
        "checkpoint_000004",
    ]
    assert not list(results.glob("no clock/*/checkpoint_*"))


def test_a_checkpoint_that_the_user_did_not_ask_for_cannot_fail_a_trial(ran):
    _, out, log = ran
    assert [(r["value"], r["error"]) for r in out["cannot save"]] == [(expected(1, 3), None)]
    assert log.count("gets no more extra checkpoints") == 1


def test_a_scheduler_that_does_not_pickle_gets_a_warning(ran):
    _, out, log = ran
    assert out["locks"][0]["value"] == 1
    assert "The scheduler Locks cannot be pickled" in log


def test_two_experiments_with_the_same_names_do_not_leak_into_each_other(ran):
    assert ran[1]["twins"] == [1, 2]


def test_rays_own_restore_still_works_and_is_journaled(ran):
    results, out, _ = ran
    assert out["plain"][0]["value"] == expected(3, 4)
    assert [result["value"] for result in out["after plain"]] == [expected(3, 4)] * 2
    launch, plain, _ = attempts(results / "plain")
    assert (plain["kind"], plain["parts"], plain["sources"]) == ("plain", launch["parts"], launch["sources"])
    assert history(trial_folders(results / "plain")[0]) == [1, 2, 3, 4]


def test_rays_own_restore_is_stopped_from_starting_over_in_silence(ran):
    assert "was about to start it over" in ran[1]["restart"]


def test_bad_options_are_reported_together():
    with pytest.raises(ResumeError) as refused:
        RegistryCallback("registry.pkl", include=3, metrics="sanitise", checkpoint_every_s="10m")
    assert len(refused.value.problems) == 4
    assert "Did you mean 'sanitize'?" in str(refused.value)


def test_what_does_not_pickle_is_named_when_the_tuner_is_built(tmp_path):
    run_config = tune.RunConfig(storage_path=str(tmp_path), callbacks=[RegistryCallback()])
    with pytest.raises(ResumeError, match=r'param_space\["env_config"\]\["guard"\] \(.*lazy'):
        tune.Tuner(print, param_space={"env_config": {"guard": threading.Lock()}}, run_config=run_config)


def test_a_ray_that_lacks_something_is_named():
    from tune_resume._ray.controller import check_supported

    with pytest.raises(ResumeError, match=r"Ray [\d.]+ lacks .*TuneController\._process_trial_save"):
        check_supported(object())
