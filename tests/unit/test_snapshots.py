"""Objects are saved attribute by attribute, and newly built ones are filled from that."""

import copy
import enum
import importlib
import os
import pickle
import random
import sqlite3
import subprocess
import sys
import textwrap
import threading

import gymnasium
import numpy
import pandas
import pytest
import torch

from tests import object_graphs
from tests.lab import CHECKOUT
from tune_resume import lazy
from tune_resume._common import generators
from tune_resume._rllib.state.envs import EnvState
from tune_resume._rllib.state.owner_internals import reattach_optimizer_states
from tune_resume._rllib.state.rules import RULES
from tune_resume._secrets import references
from tune_resume._state.baseline import Baseline
from tune_resume._state.chunks import ChunkWriter
from tune_resume._state.devices import Devices
from tune_resume._state.fingerprints import fingerprint
from tune_resume._state.restoring import Restorer
from tune_resume._state.snapshot import capture
from tune_resume._state.variables import variables_of_modules

pytestmark = pytest.mark.every_ray


class Thing:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Phase(enum.Enum):
    EARLY = 1
    LATE = 2


def baseline_of(thing):
    baseline = Baseline(RULES)
    baseline.adopt({"root": thing})
    return baseline


def carried(build, train, build_again=None, chunks=None):
    """Return a new object with a trained one's state, the snapshot and the restorer."""
    chunks = {} if chunks is None else chunks
    baseline = baseline_of(old := build())
    train(old)
    snapshot = pickle.loads(pickle.dumps(capture(baseline, ChunkWriter((), chunks.__setitem__))))
    new = (build_again or build)()
    restorer = Restorer(baseline_of(new), snapshot, chunks, ["root"] if build_again else ())
    restorer.restore()
    return new, snapshot, restorer


def one_after_the_other(*things):
    return iter(things).__next__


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
    restorer = Restorer(baseline_of(new := Thing(episodes={}, mapping=None)), capture(baseline))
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


def test_what_the_constructor_drew_comes_back_whatever_its_name_and_its_text():
    def build(n):
        texts = {"task": f"pick-place-v{n}", "route": f"/{n}/a b", "long": f"{n} " * 500}
        return Thing(
            target_port=n, uuid=n, maze=numpy.full(3, n), config={"goal": [0] * 200 + [f"-{n}"]}, **texts
        )

    new, _, restorer = carried(one_after_the_other(build(1234567), build(7654321)), lambda _: None)
    assert fingerprint(new) == fingerprint(build(1234567)) and not restorer.failures


class Easy:
    level = "easy"


class Hard:
    level = "hard"


def test_a_class_and_a_function_that_the_constructor_chose_come_back():
    rules = [lambda: "first", lambda: "second"]
    old = Thing(rival=Easy(), kind=Easy, squash=torch.tanh, pick=min, rules=rules, rule=rules[0])
    fresh = Thing(rival=Hard(), kind=Hard, squash=torch.relu, pick=max, rules=rules, rule=rules[1])
    new, _, restorer = carried(
        one_after_the_other(old, fresh), lambda thing: vars(thing.rival).update(wins=3)
    )
    assert (type(new.rival), new.rival.wins, new.kind) == (Easy, 3, Easy)
    assert (new.squash, new.pick, new.rule()) == (torch.tanh, min, "first") and not restorer.failures


OWN_THINGS = """
import os, pickle, socket, sys, tempfile, types
from tests.unit.test_snapshots import Restorer, Thing, baseline_of, capture

server = socket.create_server(("127.0.0.1", 0))
port, name = server.getsockname()[1], sys.argv[2]
thing = Thing(
    worker=os.getpid(),
    client=types.SimpleNamespace(url=f"http://localhost:{port}/v1"),
    mixed={"at": ("localhost", port), "task": name},
    log=tempfile.mkdtemp(dir=os.path.dirname(sys.argv[1])) + "/log.txt",
)
own, baseline = vars(thing) | {"mixed": thing.mixed | {"task": "first"}}, baseline_of(thing)
if name == "first":
    open(sys.argv[1], "wb").write(pickle.dumps(capture(baseline)))
else:
    restorer = Restorer(baseline, pickle.load(open(sys.argv[1], "rb")))
    restorer.restore()
    assert vars(thing) == own and thing.client is own["client"] and not restorer.failures, vars(thing)
"""


@pytest.mark.lengthy
def test_a_new_process_keeps_its_own_id_port_and_temporary_folder(tmp_path):
    for name in "first", "second":
        command = [sys.executable, "-c", OWN_THINGS, tmp_path / "state", name]
        subprocess.run(command, check=True, cwd=CHECKOUT, env=os.environ | {"TMPDIR": str(tmp_path)})


@pytest.mark.parametrize("is_gone", [False, True])
def test_a_drawn_file_comes_back_unless_this_machine_lacks_it(is_gone):
    drawn = os.path.dirname(os.__file__) + ("/gone.py" if is_gone else "/random.py")
    new, _, restorer = carried(
        one_after_the_other(Thing(file=drawn), Thing(file=os.__file__)), lambda _: None
    )
    assert new.file == (os.__file__ if is_gone else drawn)
    assert list(restorer.failures.values()) == [f"{drawn} is not on this machine"] * is_gone


def test_a_known_secret_is_in_no_chunk_and_comes_back_with_todays_value():
    def secrets(value):
        return references.using(references.Secrets({"KEY": {"is_hidden": True}}, {"KEY": value}))

    first, second, chunks = "sk-0123456789abcdefghijklm", "sk-zyxwvutsrqponm0123456789", {}
    baseline = baseline_of(old := Thing(requests=[]))
    old.requests += [f"{n}?key={first}" for n in range(20_000)]
    with secrets(first):
        snapshot = capture(baseline, ChunkWriter((), chunks.__setitem__))
    assert len(chunks) > 1 and first.encode() not in b"".join(chunks.values())
    with secrets(second):
        Restorer(baseline_of(new := Thing(requests=[])), snapshot, chunks).restore()
    assert new.requests[-1] == f"19999?key={second}"


class Counter:
    """It has both protocols. The first forgets an attribute, and sets one that the object has not."""

    def __init__(self, stream=None):
        self.seen, self.forgotten, self.loaded_by, self.stream = [], 0, None, stream

    def state_dict(self):
        return {"seen": self.seen}

    def load_state_dict(self, state):
        self.seen.clear()
        self.seen.extend(state["seen"])
        self.loaded_by = "load_state_dict"

    def get_state(self):
        raise AssertionError

    def set_state(self, state):
        raise AssertionError


@pytest.mark.parametrize("has_stream", [False, True])
def test_an_objects_own_protocol_comes_first_and_alone_where_a_part_cannot_be_saved(has_stream):
    def train(thing):
        thing.counter.seen.append(1)
        thing.counter.forgotten = 5

    build = lambda: Thing(counter=Counter((n for n in "ab") if has_stream else None))  # noqa: E731
    new, snapshot, restorer = carried(build, train)
    assert (new.counter.seen, new.counter.loaded_by) == ([1], "load_state_dict")
    assert new.counter.forgotten == (0 if has_stream else 5)
    assert not snapshot.losses and not restorer.failures


def test_the_variables_of_a_project_module_and_its_closures_come_back(tmp_path, monkeypatch):
    source = """
        from sys import argv
        LEVEL, SEEN, STALE, json = 0, [], 1, None
        class Proxy:
            __slots__ = ()
            def __getattribute__(self, name):
                raise RuntimeError("outside of a request")
        request = Proxy()
        def counter():
            count = 0
            def step(calls=[]):
                global LEVEL, BEST, json
                import json
                nonlocal count
                count += 1
                calls.append(count)
                LEVEL += 1
                BEST = LEVEL
                SEEN.append(LEVEL)
                return count, len(calls)
            return step
        step = counter()
    """
    (tmp_path / "levels.py").write_text(textwrap.dedent(source))
    monkeypatch.syspath_prepend(tmp_path)

    def imported():
        monkeypatch.delitem(sys.modules, "levels", raising=False)
        module, baseline = importlib.import_module("levels"), Baseline(RULES)
        baseline.adopt(variables_of_modules(["levels", "json", "numpy"]))
        return module, baseline

    old, baseline = imported()
    old.step(), old.step()
    del old.STALE
    snapshot = capture(baseline)
    assert {path[0] for path in snapshot.nodes} == {"levels"}
    assert "argv" not in snapshot.nodes["levels",].leaves
    new, baseline = imported()
    Restorer(baseline, snapshot).restore()
    assert new.json is sys.modules["json"] and list(snapshot.losses) == [("levels", "request")]
    assert (new.BEST, new.step(), new.SEEN) == (2, (3, 3), [1, 2, 3]) and not hasattr(new, "STALE")


def test_tensors_and_generators_come_back_under_another_default_device():
    baseline = baseline_of(old := Thing(weights=torch.zeros(3)))
    old.weights += 1
    old.made = torch.arange(4.0)
    snapshot, states = capture(baseline), generators.of_this_process()
    drawn = torch.rand(1)
    baseline = baseline_of(new := Thing(weights=torch.zeros(3)))
    with torch.device("meta"):  # it raises where CUDA would fill a copy
        Restorer(baseline, snapshot).restore()
        generators.put_back(states)
    assert (new.weights.tolist(), new.made.tolist(), torch.rand(1)) == ([1, 1, 1], [0, 1, 2, 3], drawn)


def test_gradients_and_lazy_layers_come_back_and_a_sparse_tensor_is_named():
    def train(thing):
        thing.net(torch.ones(3)).sum().backward()

    build = lambda: Thing(net=torch.nn.LazyLinear(2), links=torch.eye(2).to_sparse())  # noqa: E731
    new, snapshot, _ = carried(one_after_the_other(old := build(), build()), train)
    assert torch.equal(new.net.weight, old.net.weight) and torch.equal(
        new.net.weight.grad, old.net.weight.grad
    )
    assert ("root", "links") in snapshot.losses


@pytest.mark.lengthy
def test_every_value_of_a_random_graph_is_equal_or_named_in_a_new_process(tmp_path):
    saves = {seed: object_graphs.saved(seed) for seed in range(250)}
    # In the second of each pair, the constructors draw other values and other classes.
    cases = [(seed, *saved[:2], draws) for seed, saved in saves.items() for draws in (seed, -1 - seed)]
    (tmp_path / "graphs").write_bytes(pickle.dumps(cases))
    command = "from tests import object_graphs; object_graphs.restore_all()"
    subprocess.run([sys.executable, "-c", command, tmp_path / "graphs"], check=True, cwd=CHECKOUT)
    for (seed, *_), (picture, failures) in zip(
        cases, pickle.loads((tmp_path / "graphs").read_bytes()), strict=True
    ):
        assert not failures and picture == saves[seed][2], seed
    assert 0 < sum(bool(snapshot.losses) for snapshot, _, _ in saves.values()) < len(saves) / 3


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


def test_a_device_that_training_has_noted_follows_the_network():
    def build(device="cpu"):
        return Thing(net=torch.nn.Linear(2, 2, device=device), converter=None)

    def train(thing):  # as PPO's estimator of advantages does at its first call
        thing.converter = Thing(device=thing.net.weight.device, absent=torch.device("cuda", 99))

    new, _, restorer = carried(build, train, lambda: build("meta"))
    assert vars(new.converter) == {"device": torch.device("meta"), "absent": torch.device("cpu")}
    assert not restorer.failures
    assert carried(build, train)[0].converter.device == torch.device("cpu")


def test_a_projects_enum_comes_back_without_a_failure():
    new, _, restorer = carried(
        lambda: Thing(phase=Phase.EARLY, phases=Phase), lambda thing: setattr(thing, "phase", Phase.LATE)
    )
    assert new.phase is Phase.LATE and not restorer.failures


@pytest.mark.parametrize(
    ("saved", "now", "expected"),
    [
        ("cpu", "meta", ["meta", "cpu", "cpu"]),
        ("cuda:0", "cpu", ["cpu", "cpu", "cuda:0"]),
        ("", "meta", ["cpu", "cpu", "cpu"]),  # a checkpoint that does not name its devices
    ],
)
def test_an_owners_tensors_follow_its_modules_others_only_leave_a_gpu_and_an_envs_stay(saved, now, expected):
    old, new = Baseline(RULES), Baseline(RULES)
    old.adopt({"runner/module a": torch.nn.Linear(1, 1)})
    new.adopt({"runner/module a": torch.nn.Linear(1, 1, device=now)})
    snapshot = capture(old)
    snapshot.tensors = {path: leaf._replace(device=saved) for path, leaf in snapshot.tensors.items()}
    devices, roots = Devices(new, snapshot), ("runner", "algorithm", "runner/env 0")
    assert [devices.of((root, "made"), saved or "cpu") for root in roots] == expected


def test_a_lazy_value_and_its_parts_are_not_copied():
    table = lazy(lambda: list(range(500_000)))
    columns = lazy(lambda: {name: numpy.arange(n, n + 500_000) for n, name in enumerate("ab")})

    def train(thing):
        thing.table, thing.window = table.get(), thing.column[7:]

    build = one_after_the_other(Thing(column=columns.get()["b"]), Thing(column=columns.get()["a"]))
    new, snapshot, _ = carried(build, train, chunks=(chunks := {}))
    assert new.table is table.get() and new.column is columns.get()["b"] and new.window.base is new.column
    assert not chunks and len(pickle.dumps(snapshot.nodes)) < 10_000


def test_a_lazy_handle_that_is_made_again_is_not_built_twice():
    def build():
        handle = lazy(numpy.arange, 5)
        return Thing(handle=handle, data=handle.get())

    fresh = build()
    data = fresh.data
    new, _, restorer = carried(one_after_the_other(build(), fresh), lambda t: vars(t).update(rest=t.data[1:]))
    assert new.handle.get() is new.data is new.rest.base is data and not restorer.failures


@pytest.mark.lengthy
def test_one_changed_cell_of_a_huge_table_comes_back_with_what_was_drawn():
    def build():
        return Thing(visits=numpy.zeros(40_000_000), drawn=numpy.random.default_rng().random(3_000_000))

    def train(thing):
        thing.visits[12_345_678] = 1

    new, _, restorer = carried(one_after_the_other(old := build(), build()), train)
    assert new.visits.nonzero() == (12_345_678,) and numpy.array_equal(new.drawn, old.drawn)
    assert not restorer.failures


def test_without_its_chunks_a_value_is_named_unless_it_is_built_the_same():
    build = lambda: Thing(constant=numpy.arange(100_000), learned=numpy.zeros(100_000))  # noqa: E731
    _, snapshot, _ = carried(build, lambda thing: thing.learned.fill(1))
    restorer = Restorer(baseline_of(build()), snapshot, {})
    restorer.restore()
    assert restorer.failures == {("root", "learned"): "the checkpoint lacks its large parts"}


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


def env_state_of(env, pid=1):
    env.pid = pid
    baseline = baseline_of(env)
    baseline.identity = {"pid": {str(pid)}}
    return EnvState("root", env, baseline, can_replay=True, is_new=True)


@pytest.mark.parametrize("episodes", [1, 3])
def test_an_env_with_a_handle_is_played_to_the_same_point(episodes):
    old, new = env_state_of(Walk()), env_state_of(Walk(), pid=2)
    for _ in range(episodes):
        old.env.reset(), old.env.step(1), old.env.step(5)
    saved, note = old.save({("root", "database"): "it does not pickle"})
    new.replay_episode(pickle.loads(pickle.dumps(saved)))
    assert new.env.step(2) == old.env.step(2) and new.env.pid == 2
    assert "database cannot be saved" in note


def test_an_env_that_needs_no_replay_is_left_alone_and_a_copy_steps_itself():
    env = gymnasium.make("CartPole-v1").unwrapped
    env_state_of(env)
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


def one_changed(values):
    values[len(values) // 2 + 1] += 1
    return values


def nested(value, depth):
    return nested([value], depth - 1) if depth else value


@pytest.mark.parametrize(
    "make",
    [
        lambda change: change(numpy.zeros(1_000_000)),
        lambda change: change([0] * 100_000),
        lambda change: change(torch.zeros(100_000)),
        lambda change: pandas.DataFrame({"a": change(numpy.zeros(100_000))}),
        lambda change: change(numpy.zeros(10, object)),
        lambda change: nested(change([0] * 4), depth=20),
        lambda change: Thing(_private=change([0] * 4)),
        lambda change: object_graphs.closure_over(change([0] * 4)),
    ],
)
def test_a_fingerprint_sees_one_changed_element_wherever_it_is(make):
    same, again, other = (fingerprint(make(change), True) for change in (copy.copy, copy.copy, one_changed))
    assert same == again != other


def test_a_workers_first_steps_import_no_numpy_which_would_escape_rays_limit_on_threads():
    steps = "import sys; from tune_resume._run import worker_steps as steps"
    steps += "; from tune_resume._ray.hook import ClusterKV"
    steps += "; options = steps.Options(ClusterKV(''), True, '', '', '', False, None, True)"
    steps += "; steps.prepare_actor({'state': 'whole', 'metrics': 'sanitize'}, options, True)"
    subprocess.run([sys.executable, "-c", f"{steps}; assert 'numpy' not in sys.modules"], check=True)


def test_objects_whose_places_are_spelled_alike_get_paths_of_their_own():
    def build():
        namesake = type("Thing", (Thing,), {"__module__": __name__})
        return namesake(by_key={1: Thing(n=0), "1": Thing(n=0)})

    def train(thing):
        thing.by_key[1].n, thing.by_key["1"].n = 1, 2

    baseline = baseline_of(build())
    assert baseline.paths.keys() == set(
        map(id, baseline.objects.values())
    )  # a freed object's id is used again
    assert baseline.objects["root", "<Thing>"] is Thing
    new, _, _ = carried(build, train)
    assert [thing.n for thing in new.by_key.values()] == [1, 2]
