"""The loaders, on real experiments whose project has been deleted."""

from pathlib import Path

import numpy as np
import pytest

from tests.lab import Lab, json_lines
from tests.stacks import HAS_NEW_STACK
from tune_resume import policy_ids
from tune_resume.errors import ResumeError

PROJECT = Path(__file__).with_name("trained_project.py").read_text()
KINDS = ["old-pair", "new-solo", "new-pair"] if HAS_NEW_STACK else ["old-pair"]
every_kind = pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=pytest.mark.every_ray) for kind in KINDS]
)

TRAIN = """
    import os
    from ray import tune
    import project
    from tune_resume import RegistryCallback

    class Report(project.Digests):
        def on_train_result(self, *, algorithm, result, **kwargs):
            super().on_train_result(algorithm=algorithm, result=result)
            agent = "right" if algorithm.config.env == "pair" else None
            result["mean"] = str(project.filter_mean(project.local_runner(algorithm), agent))

    project.register()
    for kind in os.environ["KINDS"].split():
        tune.run(
            project.OwnPPO,
            config=project.make_config(kind, recurrent=True).callbacks(Report),
            name=kind,
            storage_path=os.environ["RESULTS"],
            stop={"training_iteration": 2},
            checkpoint_freq=1,
            callbacks=[RegistryCallback()],
        )
"""

LOAD = """
    import os, pickle, shutil, sys
    from pathlib import Path
    import ray
    from ray import cloudpickle
    from tune_resume import ResumeError, load_agent, load_algorithm, load_policy

    results, found = Path(os.environ["RESULTS"]), {}
    kinds = os.environ["KINDS"].split()

    def refusal(load, *args, **kwargs):
        try:
            load(*args, **kwargs)
        except ResumeError as error:
            return f"{type(error).__name__}: {error}"

    def weights(policy):
        return policy.get_weights() if hasattr(policy, "get_weights") else policy.get_state()

    def spare_checkpoint(kind):
        last = next((results / kind).glob("*/checkpoint_000001"))
        return shutil.copytree(last, last.with_name("checkpoint_000009"), dirs_exist_ok=True)

    def as_if_from_a_big_machine(checkpoint):
        new = (checkpoint / "learner_group").exists()
        file = checkpoint / ("class_and_ctor_args.pkl" if new else "algorithm_state.pkl")
        stored = pickle.loads(file.read_bytes())
        config = stored["ctor_args_and_kwargs"][0][0] if new else stored["config"]
        settings = config if isinstance(config, dict) else vars(config)
        big = ("num_gpus", "num_env_runners", "num_rollout_workers", "num_learners", "num_gpus_per_learner")
        settings.update({key: 64 for key in big if key in settings})
        file.write_bytes(cloudpickle.dumps(stored))
        return checkpoint

    bare = results / "bare"
    shutil.copytree(next((results / kinds[-1]).glob("*/checkpoint_000001")), bare)
    found["bare"] = refusal(load_policy, bare, "runner")

    os.environ["FORBID_ENV"] = "1"
    agents = {}
    for kind in kinds:
        name = "runner" if kind.endswith("pair") else None
        policy = load_policy(results / kind, name)
        import project

        agents[kind] = load_agent(results / kind, name)
        found[kind] = {
            "classes": [cls.__name__ for cls in type(getattr(policy, "model", policy)).__mro__],
            "policy": project.digest(weights(policy)),
            "first": project.digest(weights(load_policy(results / kind, name, checkpoint=1))),
        }
    found["started_ray"] = ray.is_initialized()
    del os.environ["FORBID_ENV"]

    for kind in kinds:
        agent_id = "right" if kind.endswith("pair") else None
        load_policy(results / kind, "runner" if agent_id else None)  # makes the checkpoint's classes known
        overrides = {"explore": kind.startswith("new"), "env_config": {"data": "moved"}}
        algorithm = load_algorithm(as_if_from_a_big_machine(spare_checkpoint(kind)), config=overrides)
        runner = project.local_runner(algorithm)
        found[kind] |= {
            "algorithm": type(algorithm).__name__,
            "iteration": algorithm.iteration,
            "digests": {name: project.digest(each) for name, each in algorithm.get_weights().items()},
            "mean": str(project.filter_mean(runner, agent_id)),
            "env_config": dict(algorithm.config.env_config),
        }

        # RLlib's own env runner plays, with its filters held still, and the agent is shown the same episodes.
        if kind.startswith("old"):
            used = runner.get_policy("runner").agent_connectors["MeanStdObservationFilterAgentConnector"]
            found["syncs_the_used_filter"] = runner.filters["runner"] is used[0].filter
            runner.get_policy("runner").agent_connectors.in_eval()
            runner.sample()
            env = runner.env
        else:
            runner._env_to_module.connectors[0]._update_stats = False
            runner.sample(num_episodes=3, explore=False)
            env = runner.env.unwrapped.envs[0].unwrapped
        episodes = [each for each in (env.parts[agent_id] if agent_id else env).episodes if len(each) == 8]
        agent, played, acted = agents[kind], [], []
        for episode in episodes[-2:]:
            agent.reset()
            for observation, reward, action in episode:
                played.append(action.tolist())
                acted.append(agent.act(observation, reward).tolist())
        explored = []
        for _ in range(2):
            agent.reset()
            explored.append(agent.act(observation, explore=True).tolist())
        found[kind] |= {"played": played, "acted": acted, "explored": explored}
        found[kind]["next_iteration"] = algorithm.train()["training_iteration"]
        algorithm.stop()

    pair = results / "old-pair"
    found["unnamed"] = refusal(load_policy, pair)
    found["misspelt"] = refusal(load_policy, pair, "runer")
    found["bad_key"] = refusal(load_algorithm, pair, config={"num_gpu": 0, "explor": False, "lr": 1.0})
    state = spare_checkpoint("old-pair") / "policies/walker/policy_state.pkl"
    state.write_bytes(state.read_bytes()[:2000])
    found["cut"] = refusal(load_policy, state.parents[2], "walker")
    answer(found)
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("trained"))
    lab.env["KINDS"] = " ".join(KINDS)
    lab.write("project.py", PROJECT)
    try:
        lab.run(TRAIN)
        lab.delete_project()
        yield lab
    finally:
        lab.close()


@pytest.fixture(scope="module")
def found(trained):
    return trained.run_elsewhere(LOAD).answer


def rows(lab, kind):
    return json_lines(next((lab.results / kind).glob("*/result.json")))


@every_kind
def test_load_policy_gives_the_users_class_with_the_trained_weights(trained, found, kind):
    name = "runner" if kind.endswith("pair") else "default_policy"
    first, last = (row["digests"][name] for row in rows(trained, kind))
    assert first != last
    assert (found[kind]["first"], found[kind]["policy"]) == (first, last)
    assert ("OwnModel" if kind.startswith("old") else "OwnModule") in found[kind]["classes"]


@pytest.mark.every_ray
def test_load_policy_does_not_start_ray(found):
    assert found["started_ray"] is False


@every_kind
def test_load_algorithm_restores_a_big_machines_run_and_trains_on(trained, found, kind):
    loaded, last = found[kind], rows(trained, kind)[-1]
    assert loaded["algorithm"] == "OwnPPO"
    assert (loaded["digests"], loaded["mean"]) == (last["digests"], last["mean"])
    assert (loaded["iteration"], loaded["next_iteration"]) == (2, 3)
    assert loaded["env_config"] == {"data": "moved"}


@pytest.mark.every_ray
def test_a_loaded_algorithm_syncs_the_filter_that_it_acts_with(found):
    assert found["syncs_the_used_filter"]


@every_kind
def test_an_agent_acts_as_the_algorithm_does(found, kind):
    played, acted = np.array(found[kind]["played"]), np.array(found[kind]["acted"])
    assert played.shape == (16, 2)
    assert played.std(axis=0).min() > 1e-3
    np.testing.assert_allclose(acted, played, atol=1e-4)


@every_kind
def test_an_agent_explores_on_request(found, kind):
    one, other = found[kind]["explored"]
    assert one != other


@every_kind
def test_policy_ids_lists_the_policies(trained, kind):
    expected = ["runner", "walker"] if kind.endswith("pair") else ["default_policy"]
    assert policy_ids(trained.results / kind) == expected


def test_load_policy_leaves_this_process_its_own_modules_and_names(trained):
    lab = trained
    (lab.root / "other").mkdir()
    (lab.root / "other/project.py").write_text("mine = True")
    job = lab.run(
        """
        import os, sys
        import project
        from ray.tune.registry import ENV_CREATOR, _global_registry, register_env
        from tune_resume import load_policy

        register_env("pair", lambda config: "mine")
        policy = load_policy(os.environ["RESULTS"] + "/old-pair", "runner")
        answer([type(policy.model).__name__, sys.modules["project"].mine, _global_registry.get(ENV_CREATOR, "pair")({})])
        """,
        cwd=lab.root / "other",
    )
    assert job.answer == ["OwnModel_as_LSTMWrapper", True, "mine"]


def test_an_unclear_or_unknown_policy_gets_the_choices(found):
    assert "several policies: 'runner', 'walker'" in found["unnamed"]
    assert "Did you mean 'runner'?" in found["misspelt"]


def test_config_keys_that_would_do_nothing_are_listed_together(found):
    assert 'config["lr"] cannot change' in found["bad_key"]
    assert "Did you mean 'num_gpus'" in found["bad_key"]
    assert "Did you mean 'explore'" in found["bad_key"]


def test_a_missing_class_is_named_rather_than_replaced_by_its_base(found):
    assert found["bare"].startswith("MissingRegistration")
    assert "'project'" in found["bare"]


def test_a_cut_checkpoint_is_called_damaged(found):
    assert found["cut"].startswith("DamagedRecord")


def test_another_trainables_checkpoint_is_refused(tmp_path):
    checkpoint = tmp_path / "checkpoint_000000"
    checkpoint.mkdir()
    (checkpoint / "state.json").write_text("{}")
    with pytest.raises(ResumeError, match="holds no RLlib policy"):
        policy_ids(checkpoint)
