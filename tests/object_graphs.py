"""Random graphs of objects, which are trained, saved, restored and compared."""

import collections
import pickle
import random
import sys
import threading
import types
from pathlib import Path

import numpy
import torch

from tune_resume._state.baseline import Baseline
from tune_resume._state.chunks import ChunkWriter
from tune_resume._state.kinds import Rules, assign
from tune_resume._state.restoring import Restorer
from tune_resume._state.snapshot import capture


class Plain:
    pass


class Other:
    pass


class Slotted:
    __slots__ = ("first", "second")


class SavesItself:
    """It holds what cannot be saved, and has torch's protocol."""

    def __init__(self, count):
        self.count = count
        self.stream = (n for n in "ab")

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


def closure_over(value):
    def holder():
        return value

    return holder


class Graph:
    """`seed` decides what there is, and `draws` what a constructor would leave to chance."""

    def __init__(self, seed, draws):
        self.shape = random.Random(seed)
        self.draws = random.Random(draws)
        self.pool = []  # what can be shared or changed
        self.is_built = False
        self.root = Plain()
        self.pool.append(self.root)
        for number in range(8):
            setattr(self.root, f"a{number}", self.value(depth=3))
        self.is_built = True

    def value(self, depth):
        if self.shape.random() < 0.2:
            return self.shape.choice(self.pool)  # an alias, or a cycle
        makers = [self.scalar, self.array, self.view, self.tensor, self.generator]
        if depth:
            makers += [self.container, self.container, self.instance, self.instance]
        if not self.is_built:
            makers.append(lambda _: (n for n in "ab") if self.shape.random() < 0.2 else threading.Lock())
        return self.shape.choice(makers)(depth - 1)

    def kept(self, value):
        self.pool.append(value)
        return value

    def scalar(self, _):
        number = self.draws.getrandbits(40)
        return self.shape.choice(
            [number, number / 7, f"pick-place-v{number}", f"/{number:x}/a b", b"%d" % number, None]
        )

    def array(self, _):
        shape = self.shape.choice([(3,), (4, 5), (2, 3, 4), (300, 40)])
        array = numpy.random.default_rng(self.draws.getrandbits(30)).random(shape)
        return self.kept(numpy.asfortranarray(array) if self.shape.random() < 0.3 else array)

    def view(self, depth):
        bases = [
            value for value in self.pool if isinstance(value, numpy.ndarray | torch.Tensor) and len(value) > 1
        ]
        if not bases:
            return self.array(depth)
        base = self.shape.choice(bases)
        return self.kept(self.shape.choice([base[1:], base[::2], base[:]]))

    def tensor(self, _):
        return self.kept(torch.full(self.shape.choice([(4,), (3, 2), (200, 100)]), self.draws.random()))

    def generator(self, _):
        make = self.shape.choice([random.Random, numpy.random.default_rng, torch.Generator().manual_seed])
        return self.kept(make(self.draws.getrandbits(30)))

    def container(self, depth):
        kind = self.shape.choice([list, dict, collections.deque, tuple])
        if kind is tuple:
            return tuple(self.value(depth) for _ in range(2))
        container = self.kept(kind())
        for number in range(self.shape.randrange(4)):
            self.put(container, f"k{number}", self.value(depth))
        return container

    def instance(self, depth):
        kind = self.shape.choice(["drawn", "slots", "closure", "protocol"][: 4 - 2 * self.is_built])
        if kind == "protocol":
            return self.kept(SavesItself(self.draws.random()))
        if kind == "closure":
            return self.kept(closure_over(self.value(depth)))
        instance = self.kept(Slotted() if kind == "slots" else self.draws.choice([Plain, Other])())
        instance.first = self.value(depth)
        instance.second = self.value(depth)
        return instance

    def put(self, holder, name, value):
        if isinstance(holder, dict):
            holder[name] = value
        elif isinstance(holder, list | collections.deque):
            holder.append(value)
        elif isinstance(holder, types.FunctionType):
            holder.__closure__[0].cell_contents = value
        else:
            setattr(holder, "first" if isinstance(holder, Slotted) else name, value)

    def train(self):
        for _ in range(12):
            target = self.shape.choice(self.pool)
            if isinstance(target, numpy.ndarray | torch.Tensor):
                target[-1] += 1
            elif isinstance(target, torch.Generator):
                torch.rand(1, generator=target)
            elif isinstance(target, random.Random | numpy.random.Generator):
                target.random()
            elif isinstance(target, SavesItself):
                target.count += 1
            elif self.shape.random() < 0.8:
                self.put(target, self.shape.choice(["first", "k0", "a1", "new"]), self.value(depth=2))
            elif isinstance(target, list | dict | collections.deque):
                target.clear()
            elif isinstance(target, Plain | Other):
                vars(target).pop("second", None)


def picture(root):
    """Return a value for each place in a graph, which also says what is shared with which earlier place."""
    found = {}
    first = {}
    memories = {}
    waiting = collections.deque([((), root)])
    while waiting:
        place, value = waiting.popleft()
        if isinstance(value, int | float | str | bytes | None):
            found[place] = value
            continue
        if id(value) in first and not isinstance(value, tuple):
            found[place] = "the same as", first[id(value)]
            continue
        first[id(value)] = place
        content = None
        if isinstance(value, numpy.ndarray):
            memory = memories.setdefault(id(value if value.base is None else _top(value)), place)
            content = value.shape, value.tobytes(), memory
        elif isinstance(value, torch.Tensor):
            memory = memories.setdefault(("torch", value.untyped_storage().data_ptr()), place)
            content = value.shape, value.numpy().tobytes(), memory
        elif isinstance(value, torch.Generator):
            content = value.get_state().numpy().tobytes()
        elif isinstance(value, random.Random | numpy.random.Generator):
            content = value.getstate() if isinstance(value, random.Random) else value.bit_generator.state
        else:
            waiting += (((*place, name), item) for name, item in _inside(value))
        found[place] = type(value).__name__, content
    return found


def _top(array):
    return _top(array.base) if isinstance(array.base, numpy.ndarray) else array


def _inside(value):
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, list | tuple | collections.deque):
        return list(enumerate(value))
    if isinstance(value, types.FunctionType):
        return [("value", value())]
    if isinstance(value, Slotted):
        return [("first", value.first), ("second", value.second)]
    return sorted(getattr(value, "__dict__", {}).items())


def baseline_of(graph):
    baseline = Baseline(Rules())
    baseline.adopt({"root": graph.root})
    return baseline


def mark_as_named(node, name):
    """Take an attribute that was named as not carried out of the comparison."""
    assign(node, name, "named")


def saved(seed):
    """Build and train a graph. Returns its snapshot, the chunks and its picture."""
    graph = Graph(seed, draws=seed)
    baseline = baseline_of(graph)
    graph.train()
    chunks = {}
    snapshot = capture(baseline, ChunkWriter((), chunks.__setitem__))
    for path in snapshot.losses:
        mark_as_named(baseline.objects[path[:-1]], path[-1])
    return snapshot, chunks, picture(graph.root)


def restored(seed, snapshot, chunks, draws):
    """Build a graph and fill it. Returns its picture, and what the restore has named."""
    graph = Graph(seed, draws)
    baseline = baseline_of(graph)
    restorer = Restorer(baseline, snapshot, chunks)
    restorer.restore()
    for path in snapshot.losses:
        mark_as_named(restorer._finder.find(path[:-1]), path[-1])
    return picture(graph.root), restorer.failures


def restore_all():
    file = Path(sys.argv[1])
    file.write_bytes(pickle.dumps([restored(*case) for case in pickle.loads(file.read_bytes())]))
