"""What the callback refuses before anything runs."""

import threading

import pytest
from ray import tune
from ray.tune.execution.tune_controller import TuneController

from tune_resume import RegistryCallback, ResumeError
from tune_resume._ray import contract


def test_bad_options_are_reported_together():
    with pytest.raises(ResumeError) as refused:
        RegistryCallback("registry.pkl", include=3, metrics="sanitise", checkpoint_every_s="10m")
    assert len(refused.value.problems) == 4
    assert "Did you mean 'sanitize'?" in str(refused.value)


def test_the_grace_period_is_checked_and_kept_by_the_signals_name():
    assert RegistryCallback(save_within_s={"usr1": 280}).options["save_within_s"] == {"SIGUSR1": 280}
    with pytest.raises(ResumeError, match="save_within_s='soon' is no duration"):
        RegistryCallback(save_within_s="soon")


def test_what_does_not_pickle_is_named_when_the_tuner_is_built(tmp_path):
    run_config = tune.RunConfig(storage_path=str(tmp_path), callbacks=[RegistryCallback()])
    with pytest.raises(ResumeError, match=r'param_space\["env_config"\]\["guard"\] \(.*lazy'):
        tune.Tuner(print, param_space={"env_config": {"guard": threading.Lock()}}, run_config=run_config)


def test_a_ray_that_lacks_something_is_named(monkeypatch):
    monkeypatch.delattr(TuneController, "_process_trial_save")
    with pytest.raises(ResumeError, match=r"Ray [\d.]+ lacks .*TuneController\._process_trial_save"):
        contract.require("recording")
