"""Objects are saved attribute by attribute, and newly built ones are filled from that."""

import copy
import pickle
import random
import sqlite3
import subprocess
import sys
import threading

import gymnasium
import numpy
import pytest
import torch

from tune_resume import lazy
from tune_resume._common import generators
from tune_resume._rllib.state.baseline import Baseline
from tune_resume._rllib.state.devices import Devices
from tune_resume._rllib.state.envs import EnvKeeper
from tune_resume._rllib.state.owner_internals import reattach_optimizer_states
from tune_resume._rllib.state.restoring import Restorer
from tune_resume._rllib.state.settings import fingerprint
from tune_resume._rllib.state.snapshot import Photographer

pytestmark = pytest.mark.every_ray


class Thing:
    def __init__(self, **attributes):
        vars(self).update(attributes)


def baseline_of(thing):
    baseline = Baseline()
    baseline.adopt({"root": thing})
    return baseline


def carried(build, train, build_again=None):
    """Return a new object with a trained one's state, the snapshot and the restorer."""
    baseline = baseline_of(old := build())
    train(old)
    snapshot = pickle.loads(pickle.dumps(Photographer(baseline).take(list(baseline.objects))))
    restorer = Restorer(
        baseline_of(new := (build_again or build)()), snapshot, ["root"] if build_again else ()
    )
    restorer.restore(lambda _: True)
    return new, snapshot, restorer


def test_attributes_that_were_changed_added_and_deleted_come_back_so():
    def train(thing):
        thing.count, thing.inner.seen, thing.best = 3, {"a": [1]}, Thing(score=2.5)
        del thing.temporary

    new, _, _ = carried(lambda: Thing(count=0, temporary=1, inner=Thing()), train)
    assert (new.count, new.inner.seen, new.best.score) == (3, {"a": [1]}, 2.5)
    assert not hasattr(new, "temporary")


@pytest.mark.parametrize("how", ["unwanted", "renewed"])
def test_an_attribute_that_begins_anew_stays_so_when_another_shares_a_part_of_it(how):
    baseline = baseline_of(old := Thing(episodes={}, mapping=None))
    old.episodes[0] = {"steps": 15, "mapping": (mapping := ["rival"])}
    old.mapping = mapping
    restorer = Restorer(
        baseline_of(new := Thing(episodes={}, mapping=None)), Photographer(baseline).take([("root",)])
    )
    restorer.restore(
        lambda path: how != "unwanted" or path[-1] != "episodes",
        lambda path: how == "renewed" and path[-1] == "episodes",
    )
    assert (new.episodes, new.mapping) == ({}, ["rival"])


def test_what_was_shared_is_shared_again_and_what_was_parted_is_parted():
    def build():
        shared = []
        return Thing(
            chosen=None, levels=[Thing(n=0), Thing(n=1)], first=shared, second=shared, log=lambda: len(shared)
        )

    def train(thing):
        thing.first.append({"deep": []})
        thing.chosen = thing.first
        thing.second, thing.current, thing.deep = ["own"], thing.levels[1], thing.first[0]["deep"]

    new, _, _ = carried(build, train)
    assert new.current is new.levels[1] and new.deep is new.first[0]["deep"]
    assert new.second == ["own"] and new.log() == 1 and new.chosen is new.first


def test_an_attribute_that_cannot_be_saved_is_named_and_costs_no_other():
    def train(thing):
        thing.count, thing.stream, thing.new_lock = 1, (n for n in "ab"), threading.Lock()

    build = lambda: Thing(count=0, database=sqlite3.connect(":memory:"), lock=threading.Lock())  # noqa: E731
    new, snapshot, _ = carried(build, train)
    assert sorted(path[-1] for path in snapshot.losses) == ["database", "stream"]
    assert new.count == 1 and new.database.execute("select 1").fetchone() and new.new_lock.acquire(False)


class Explosive:
    def __reduce__(self):
        return int, ("no number",)


def test_an_attribute_that_does_not_load_is_named_and_costs_no_other():
    new, _, restorer = carried(
        lambda: Thing(a=0, b=0, c=0), lambda t: vars(t).update(a=1, b=Explosive(), c=3)
    )
    assert (new.a, new.b, new.c) == (1, 0, 3)
    assert list(restorer.failures) == [("root", "b")]


def test_what_the_constructor_drew_comes_back_and_what_belongs_to_the_process_does_not():
    def build():
        n = random.SystemRandom().getrandbits(60)
        return Thing(bias=n, maze=numpy.full(3, n), goal=f"g{n}", port=n, log=f"/tmp/{n}", api_key=f"k{n}")

    first = build()
    new, snapshot, _ = carried(iter([first, build()]).__next__, lambda _: None)
    same = {name for name, value in vars(new).items() if numpy.all(value == vars(first)[name])}
    assert same == {"bias", "maze", "goal"}
    assert first.api_key.encode() not in pickle.dumps(snapshot)


def test_a_folder_that_is_gone_is_named_and_left_for_its_owner_to_make_again(tmp_path):
    def train(thing):
        (tmp_path / "gone").mkdir()
        thing.kept, thing.scratch = str(tmp_path / "best.txt"), tmp_path / "gone"

    def build_again():
        (tmp_path / "gone").rmdir()
        return Thing(scratch=None)

    new, _, restorer = carried(lambda: Thing(scratch=None), train, build_again)
    assert (new.kept, new.scratch) == (str(tmp_path / "best.txt"), None)
    assert "is not on this machine" in restorer.failures["root", "scratch"]


def test_a_change_of_the_users_wins_and_the_rest_of_what_was_learned_comes_back():
    def train(thing):
        thing.rate, thing.count = thing.rate / 2, 7
        thing.weights += 1

    def builder(rate, limit):
        return lambda: Thing(rate=rate, limit=limit, count=0, weights=numpy.full(2, rate), act=lambda: limit)

    new, _, restorer = carried(builder(1.0, 5), train, builder(8.0, 6))
    assert (new.rate, new.limit, new.act(), new.count, list(new.weights)) == (8.0, 6, 6, 7, [2, 2])
    assert restorer.anew == [("root", "rate")]


def test_a_network_and_its_optimizer_go_on_in_step():
    def build():
        net = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
        return Thing(net=net, optimizer=torch.optim.Adam(net.parameters()), half=torch.ones(1).bfloat16())

    def train(thing):
        thing.optimizer.zero_grad()
        thing.last = thing.net(torch.arange(6.0).reshape(3, 2)).pow(3).sum()
        thing.last.backward()
        thing.optimizer.step()
        thing.half *= 3

    old = build()
    new, _, _ = carried(iter([old, build()]).__next__, train)
    train(old), train(new)
    assert all(map(torch.equal, old.net.state_dict().values(), new.net.state_dict().values()))
    assert new.half.item() == 9 and new.optimizer.param_groups[0]["params"][0] is new.net[0].weight


def test_moments_that_were_loaded_under_numbers_in_tensors_reach_their_parameters():
    net = torch.nn.Linear(2, 2)
    old, new = torch.optim.Adam(net.parameters()), torch.optim.Adam(net.parameters())
    net(torch.ones(2)).sum().backward()
    old.step()
    saved = copy.deepcopy(old.state_dict())
    saved["param_groups"][0]["params"] = [torch.tensor(0), torch.tensor(1)]  # as Ray 2.44 has them
    new.load_state_dict(saved)
    assert net.weight not in new.state
    reattach_optimizer_states(Thing(_named_optimizers={"adam": new}))
    assert len(new.state) == 2
    assert all(torch.equal(new.state[p]["exp_avg"], old.state[p]["exp_avg"]) for p in net.parameters())


def test_an_optimizers_moments_follow_its_network_to_another_device():
    def build(device="cpu"):
        net = torch.nn.Linear(2, 2, device=device)
        return Thing(net=net, optimizer=torch.optim.Adam(net.parameters()), log=Thing(sum=torch.zeros(1)))

    def train(thing):
        thing.net(torch.ones(2)).sum().backward()
        thing.optimizer.step()
        thing.log.last = torch.ones(1)

    new, _, restorer = carried(build, train, lambda: build("meta"))  # the other device that every torch has
    assert new.optimizer.state[new.net.weight]["exp_avg"].is_meta and not restorer.failures
    assert new.log.last.item() == 1


@pytest.mark.parametrize(
    ("saved", "now", "expected"),
    [
        ("cpu", "meta", ["meta", "cpu", "cpu"]),
        ("cuda:0", "cpu", ["cpu", "cpu", "cuda:0"]),
        ("", "meta", ["cpu", "cpu", "cpu"]),  # a checkpoint that does not name its devices
    ],
)
def test_an_owners_tensors_follow_its_modules_others_only_leave_a_gpu_and_an_envs_stay(saved, now, expected):
    old, new = Baseline(), Baseline()
    old.adopt({"runner/module a": torch.nn.Linear(1, 1)})
    new.adopt({"runner/module a": torch.nn.Linear(1, 1, device=now)})
    snapshot = Photographer(old).take(list(old.objects))
    snapshot.tensors = {path: leaf._replace(device=saved) for path, leaf in snapshot.tensors.items()}
    devices, roots = Devices(new, snapshot), ("runner", "algorithm", "runner/env 0")
    assert [devices.of((root, "made"), saved or "cpu") for root in roots] == expected


def test_data_is_not_copied_unless_training_has_changed_it():
    table = lazy(lambda: list(range(500_000)))

    def train(thing):
        thing.visits[-1], thing.table = 1, table.get()

    new, snapshot, _ = carried(
        lambda: Thing(data=numpy.ones(3_000_000), visits=numpy.zeros(3_000_000)), train
    )
    assert new.visits[-1] == 1 and new.data.all() and new.table is table.get()
    assert len(snapshot.large) == 1 and len(pickle.dumps(snapshot.nodes)) < 5000


def test_data_that_is_built_otherwise_is_named():
    _, _, restorer = carried(lambda: Thing(data=numpy.random.default_rng().random(3_000_000)), lambda _: None)
    assert "built otherwise" in restorer.failures["root", "data"]


@pytest.mark.parametrize("make", [random.Random, numpy.random.default_rng, numpy.random.RandomState])
def test_a_generator_goes_on_until_it_is_reseeded(make):
    old = Thing(rng=make())
    new, _, restorer = carried(iter([old, Thing(rng=make())]).__next__, lambda thing: thing.rng.random())
    assert new.rng.random() == old.rng.random()
    generators.reseed([new.rng, *restorer.objects()], random.Random(0))
    assert new.rng.random() != old.rng.random()


class Walk(gymnasium.Env):
    def __init__(self):
        self.database = sqlite3.connect(":memory:")
        self.database.execute("create table steps (size)")

    def reset(self, *, seed=None, options=None):
        self.database.execute("delete from steps")
        return self.step(0)[0], {}

    def step(self, action):
        self.database.execute("insert into steps values (?)", (action + self.np_random.random(),))
        return self.database.execute("select sum(size) from steps").fetchone()[0], 0.0, False, False, {}


def keeper_of(env):
    return EnvKeeper("root", env, baseline_of(env), can_replay=True, is_new=True)


@pytest.mark.parametrize("episodes", [1, 3])
def test_an_env_with_a_handle_is_played_to_the_same_point(episodes):
    old, new = keeper_of(Walk()), keeper_of(Walk())
    for _ in range(episodes):
        old.env.reset(), old.env.step(1), old.env.step(5)
    saved, note = old.save({("root", "database"): "it does not pickle"})
    new.go_to_moment(pickle.loads(pickle.dumps(saved)))
    assert new.env.step(2) == old.env.step(2)
    assert "database cannot be saved" in note


def test_an_env_that_needs_no_replay_is_left_alone_and_a_copy_steps_itself():
    env = gymnasium.make("CartPole-v1").unwrapped
    keeper_of(env)
    twin = copy.deepcopy(env)
    twin.reset()
    assert env.state is None and twin.state is not None
    env.reset()
    assert "step" not in vars(env)


def test_a_fingerprint_sees_values_and_code_and_not_identity():
    def config(limit=1, rule=lambda x: x + 1):
        return {"set": {"a", "b"}, "thing": Thing(limit=limit, lock=threading.Lock()), "rule": rule}

    assert fingerprint(config()) == fingerprint(config(rule=lambda x: x + 1))
    assert len({*map(fingerprint, [config(), config(limit=2), config(rule=lambda x: x + 2)])}) == 3


def test_a_workers_first_steps_import_no_numpy_which_would_escape_rays_limit_on_threads():
    steps = "import sys; from tune_resume._rllib import workers; workers.carry_state('whole', '', '')"
    subprocess.run([sys.executable, "-c", f"{steps}; assert 'numpy' not in sys.modules"], check=True)
