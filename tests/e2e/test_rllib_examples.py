"""RLlib's own stateful examples are killed and resumed, and the steps that run again must be identical."""

import json

import pytest

from tests.lab import PROJECTS, json_lines

ONE_RUNNER = "--num-env-runners 1"
EXAMPLES = [
    f"multi_agent.self_play_with_open_spiel --win-rate-threshold 0 --num-episodes-human-play 0 {ONE_RUNNER}",
    f"multi_agent.self_play_league_based_with_open_spiel --win-rate-threshold 0 {ONE_RUNNER}",
    f"multi_agent.rock_paper_scissors_heuristic_vs_learned --use-lstm {ONE_RUNNER}",
    f"multi_agent.shared_encoder_cartpole {ONE_RUNNER}",
    "connectors.mean_std_filtering",
    f"connectors.prev_actions_prev_rewards {ONE_RUNNER}",
    f"learners.ppo_with_torch_lr_schedulers {ONE_RUNNER}",
    f"learners.separate_vf_lr_and_optimizer {ONE_RUNNER}",
    f"rl_modules.custom_lstm_rl_module {ONE_RUNNER}",
]


@pytest.mark.matrix
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.split()[0])
def test_an_example_of_rllibs_repeats_its_steps_after_a_kill(lab, example):
    launch = lab.start(PROJECTS / "rllib_examples/launch.py", *example.split())
    launch.wait_until((lab.root / "waiting").exists)
    launch.kill()
    lab.delete_project()

    resume = lab.run_elsewhere(PROJECTS / "whole_state/resume.py")

    assert resume.answer == []
    [log] = lab.experiment.glob("*/result.json")
    assert [row["training_iteration"] for row in json_lines(log)] == [1, 2, 3, 4, 5, 6]
    status = lab.spawn("-m", "tune_resume", "status", "--json", lab.experiment, cwd=lab.empty).finish()
    [repeat] = json.loads(status.output)["trials"][0]["repeats"]
    assert repeat["steps"] and not repeat["difference"], resume.output[-3000:]
    assert "cannot be saved" not in launch.output and "resumes without" not in resume.output
