import subprocess
import sys

import pytest

from tests.stacks import STACKS
from tune_resume._rllib.overrides import translate
from tune_resume.errors import ResumeError


def trial_config(stack):
    from ray.rllib.algorithms.ppo import PPOConfig

    config = PPOConfig().environment("CartPole-v1").framework("torch")
    if hasattr(config, "api_stack"):
        new = stack == "new"
        return config.api_stack(enable_rl_module_and_learner=new, enable_env_runner_and_connector_v2=new)
    return config.update_from_dict({"_enable_rl_module_api": False, "_enable_learner_api": False})


def translated(config, overrides):
    from ray.rllib.algorithms.ppo import PPO

    return translate(PPO, config if isinstance(config, dict) else config.to_dict(), overrides)


def resumed(config, overrides):
    from ray.rllib.algorithms.ppo import PPOConfig

    return PPOConfig().update_from_dict({**config, **translated(config, overrides)})


def refused(config, overrides):
    with pytest.raises(ResumeError) as refusal:
        translated(config, overrides)
    return refusal.value.problems


@STACKS
@pytest.mark.parametrize("alias", ["num_env_runners", "num_rollout_workers", "num_workers"])
def test_any_name_of_a_setting_takes_effect(stack, alias):
    for config in (trial_config(stack).to_dict(), {"env": "CartPole-v1"}, {"num_workers": 2}):
        assert resumed(config, {alias: 0})["num_workers"] == 0
    assert translated({"num_workers": 2}, {alias: 0}) == {"num_workers": 0}


@STACKS
def test_all_problems_are_listed_together(stack):
    overrides = {
        "optimizer": {"eps": 1.0},
        "model": {"fcnet_hiddens": [8], "custom_model_config": {"path": "moved"}},
        "train_batch_sise": 1,
        "num_workers": 0,
        "num_env_runners": 1,
        "evaluation_config": {"explor": False},
    }
    optimizer, model, typo, twice, nested = refused(trial_config(stack), overrides)
    assert optimizer.startswith('config["optimizer"] cannot change at a resume: the optimizer')
    assert model.startswith('config["model"]["fcnet_hiddens"] cannot change')
    assert "Did you mean 'train_batch_size'" in typo
    assert "Give it once" in twice
    assert nested.startswith('config["evaluation_config"]["explor"] is not a setting')


@STACKS
def test_unchanged_values_and_the_users_own_keys_are_accepted(stack):
    config = {**trial_config(stack).to_dict(), "mine": 1}
    overrides = {"lr": config["lr"], "mine": 2, "env_config": {"lr": 3}, "num_gpus": 0}
    assert translated(config, overrides) == overrides


def test_what_a_checkpoint_decides_depends_on_the_stack():
    assert translated(trial_config("new"), {"clip_rewards": 2}) == {"clip_rewards": 2}
    assert "from the checkpoint" in refused(trial_config("old"), {"clip_rewards": 2})[0]
    assert "weights fit only" in refused(trial_config("new"), {"model_config": {"use_lstm": True}})[0]


def test_settings_that_the_new_stack_ignores_are_redirected():
    config = trial_config("new").learners(num_gpus_per_learner=1).training(train_batch_size_per_learner=4000)
    assert resumed(config.to_dict(), {"num_gpus": 0}).num_gpus_per_learner == 0
    assert resumed(config.to_dict(), {"train_batch_size_per_learner": 500}).total_train_batch_size == 500
    gpus, batch = refused(config, {"num_gpus": 2, "train_batch_size": 500})
    assert "num_gpus_per_learner" in gpus
    assert "train_batch_size_per_learner" in batch


@STACKS
def test_rllibs_own_validation_runs_before_any_trial(stack):
    (problem,) = refused(trial_config(stack), {"minibatch_size": 10**6})
    assert problem.startswith("RLlib refuses the changed config")


def test_pinning_does_not_import_rllib():
    code = "import sys; from tune_resume._rllib.overrides import pin; pin({'a': 1}); print(*sys.modules)"
    assert "ray.rllib" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()


@STACKS
def test_the_rate_can_change_only_where_checkpoints_carry_the_whole_state(stack):
    from ray.rllib.algorithms.ppo import PPO

    config, change = trial_config(stack).framework("torch").to_dict(), {"lr": 0.5, "kl_coeff": 0.5}
    assert translate(PPO, config, change) == change
    with pytest.raises(ResumeError, match=r'config\["lr"\] cannot change.*whole state'):
        translate(PPO, config, change, is_whole=False)
