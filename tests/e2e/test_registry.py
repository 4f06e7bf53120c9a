"""`ResumeRegistry` on its own."""

import threading

import pytest

from tests.counting import elsewhere, script
from tune_resume import DamagedRecord, ResumeError, ResumeRegistry

SAVE = """
import gymnasium, toys
from ray.rllib.connectors.connector import Connector
from ray.rllib.connectors.registry import register_connector
from ray.rllib.models import ModelCatalog
from ray.tune import registry as r

class InMain:
    label = "from __main__"

class Mine(Connector):
    pass

tune.register_env("before", lambda config: InMain.label)
ModelCatalog.register_custom_model("model", toys.Toy)
ModelCatalog.register_custom_action_dist("dist", toys.Dist)
r.register_input("input", lambda context: None)
r._global_registry.register(r.RLLIB_PREPROCESSOR, "pre", toys.Toy)
r._global_registry.register(r.RLLIB_CONNECTOR, "connector", toys.Toy)
tune.register_trainable("trainable", lambda config: None)
r.get_trainable_cls("PPO")
register_connector("mine", Mine)
gymnasium.register("Short-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=3)

registry = ResumeRegistry()
registry.register_env("by hand", lambda config: toys.Toy.label)
registry.add_setup(toys.register, "by setup")
registry.save(os.environ["LAB"] + "/names.zip")
answer(registry.names())
"""

TOYS = """
from ray import tune
from ray.rllib.models.action_dist import ActionDistribution

calls = []

class Toy:
    label = "from a module"

class Dist(ActionDistribution):
    pass

def register(name):
    calls.append(name)
    tune.register_env(name, lambda config: name)
"""

LOAD = """
import sys
from ray.cluster_utils import Cluster

@ray.remote
class Worker:
    def look(self):
        import gymnasium
        from ray.tune.registry import ENV_CREATOR, _global_registry

        envs = [_global_registry.get(ENV_CREATOR, name)({}) for name in ("before", "by hand", "by setup")]
        return [*envs, gymnasium.spec("Short-v0").max_episode_steps]

registry = ResumeRegistry.load(os.environ["LAB"] + "/names.zip")
registry.apply()
cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
seen = []
for _ in range(2):
    ray.init(cluster.address)
    registry.apply()
    worker = Worker.remote()
    seen.append(ray.get(worker.look.remote()))
    ray.shutdown()
cluster.shutdown()
answer([seen, sys.modules["toys"].calls])
"""


@pytest.mark.every_ray
@pytest.mark.slow
def test_every_kind_of_name_comes_back_without_the_project_also_after_reconnecting(lab):
    lab.write("toys.py", TOYS)
    names = lab.run(script(SAVE)).answer
    assert names.pop("setup")[0].startswith("register-")
    assert names == {
        "action distribution": ["dist"],
        "connector": ["connector"],
        "env": ["before", "by hand"],
        "gymnasium": ["Short-v0"],
        "input": ["input"],
        "model": ["model"],
        "old-stack connector": ["mine"],
        "preprocessor": ["pre"],
        "trainable": ["trainable"],
    }
    lab.delete_project()

    seen, setup_calls = elsewhere(lab, LOAD).answer

    assert seen == [["from __main__", "from a module", "by setup", 3]] * 2
    assert setup_calls == ["by setup"]


def test_mistakes_are_explained(tmp_path):
    registry, lock = ResumeRegistry(capture=False), threading.Lock()
    with pytest.raises(ResumeError, match="must be a function or a class"):
        registry.register_env("env", 3)
    with pytest.raises(ResumeError, match=r"lock.* does not pickle"):
        registry.register_env("env", lambda config: lock)
    (tmp_path / "names").write_text("cut short")
    with pytest.raises(DamagedRecord, match="not a whole saved registry"):
        ResumeRegistry.load(tmp_path / "names")
