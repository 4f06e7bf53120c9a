"""Read the state that checkpoints of format 2 carry.

That format has other digests, a piece for each large value, and replay buffers as chains of patches.
"""

import collections
import contextlib
import functools
import hashlib
import pickle
import types
import zlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy
from ray import cloudpickle

from tune_resume._common.containment import ignored
from tune_resume._record.folder import Folder
from tune_resume._rllib.state import sequences
from tune_resume._rllib.state.sequences import Layout
from tune_resume._secrets import references
from tune_resume._state import fingerprints, pieces, tensors
from tune_resume._state.baseline import Baseline
from tune_resume._state.chunks import LostPiece
from tune_resume._state.kinds import SCALARS, Kind, Path
from tune_resume._state.snapshot import OWN_STATE, Leaf, Node
from tune_resume._state.variables import is_users
from tune_resume.handles import in_essence, lazy_values

if TYPE_CHECKING:
    from tune_resume._rllib.state.carrier import SavedState
    from tune_resume._rllib.state.process import Process, SavedProcess

_MOST_STORED = 16 << 20  # bytes; a larger value was stored only if training had changed it
_MOST_DIGESTED = 256 << 20  # bytes; a larger value had no digest
_OTHER = -1  # the digest of a first value that was not the one which is built now
_Patch = tuple[str, int, int, bytes, bytes]  # dtype, length, shift, the mask of changes, and the new values


def fingerprint(value: object, with_variables: bool = False) -> int:
    """Return today's fingerprint of a value, with that of format 2 in its last 32 bits."""
    old = zlib.crc32(repr(_outline(value, depth=8)).encode(errors="replace"))
    return fingerprints.fingerprint(value, with_variables) << 32 | old


def is_same(now: int, saved: int | None) -> bool:
    """Compare a `fingerprint` with one that either format has stored."""
    return saved in (now, now & 0xFFFFFFFF)


def _outline(value: Any, depth: int) -> object:
    """Return the parts of a value that format 2 made its fingerprint from."""
    value = in_essence(value)
    if type(value) is str:
        return references.current().keys_of_launch.hide_texts(value)
    if type(value) in SCALARS or isinstance(value, numpy.generic):
        return value
    if not depth:
        return None
    inner = functools.partial(_outline, depth=depth - 1)
    if isinstance(value, numpy.ndarray):
        sample = value.flat[:: max(value.size // 1000, 1)]
        return value.shape, sample.tolist() if value.dtype != object else None
    if isinstance(value, Mapping):
        return sorted((repr(inner(key)), repr(inner(item))) for key, item in value.items())
    if isinstance(value, list | tuple):
        return len(value), [inner(item) for item in value[:: max(len(value) // 1000, 1)]]
    if isinstance(value, set | frozenset):
        return sorted(repr(inner(item)) for item in value)
    if isinstance(value, type):
        bases = filter(is_users, value.__mro__)
        members = [member for base in bases for member in vars(base).values()]
        return value.__name__, [inner(member) for member in members if isinstance(member, types.FunctionType)]
    if isinstance(value, types.FunctionType):
        return inner((value.__code__, value.__defaults__))
    if isinstance(value, types.CodeType):
        return value.co_code, value.co_names, inner(value.co_consts)
    if isinstance(value, functools.partial):
        return inner((value.func, value.args, value.keywords))
    public = {name: item for name, item in getattr(value, "__dict__", {}).items() if not name.startswith("_")}
    return type(value).__name__, None if isinstance(value, types.ModuleType) else inner(public)


def tensor_digest(tensor: tensors.Tensor) -> str:
    """Return the digest that format 2 has in the keys of tensors."""
    return hashlib.sha1(tensors.pack(tensor).data, usedforsecurity=False).hexdigest()


def read_large_values(state: "SavedState", trial: Folder) -> None:
    """Put the large values into their leaves. A value whose piece is lost is named when it is loaded."""
    contents = {}
    for digest, name in vars(state)["large"].items():
        with contextlib.suppress(LostPiece):
            contents[digest] = _read(trial, name)

    def completed(leaf: Leaf) -> Leaf:
        if leaf.form not in ("pickle", "large"):
            return leaf
        data = contents.get(leaf.content, b"") if leaf.form == "large" else leaf.content
        return leaf._replace(form="linked", content=data)

    for saved in state.processes.values():
        for node in saved.snapshot.nodes.values():
            node.leaves.update({name: completed(leaf) for name, leaf in node.leaves.items()})
        for path, tensor in saved.snapshot.tensors.items():
            saved.snapshot.tensors[path] = tensor._replace(leaf=completed(tensor.leaf))


def first_digests(baseline: Baseline) -> dict[Path, int]:
    """Return the digests that format 2 would give the built values. Call it before anything is loaded.

    A value that holds nodes or tensors has none, since its pickle had the names of that release in it.
    """
    digests = {}
    for path, attributes in baseline.nodes.items():
        for name, built in attributes.items():
            if not built.size:  # a number, whose digest has stayed
                digests[(*path, name)] = built.digest or 0
            elif built.size <= _MOST_DIGESTED:
                with ignored():
                    digests[(*path, name)] = _checksum(built.value, baseline)
    return digests


def _checksum(value: object, baseline: Baseline) -> int:
    class Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
        def reducer_override(self, item: object) -> object:
            is_named = baseline.rules.kind_of(type(item)) is Kind.TENSOR or id(item) in baseline.paths
            if is_named or id(item) in lazy_values():
                raise pickle.PicklingError
            return super().reducer_override(item)

    class File:
        checksum = 0

        def write(self, data: Any) -> None:
            data = data.raw() if isinstance(data, pickle.PickleBuffer) else data
            self.checksum = zlib.crc32(data, self.checksum)

    file = File()
    Pickler(file, protocol=5).dump(value)
    return file.checksum


def upgrade(saved: "SavedProcess", process: "Process") -> list[Path]:
    """Give the leaves today's digests, and the envs their own states as leaves.

    Returns the large values that were not stored, and are built otherwise now.
    """
    baseline = process.baseline
    nodes = saved.snapshot.nodes
    for root, env in saved.envs.items():
        if env.own_state is None or root not in process.envs:
            continue
        if path := baseline.paths.get(id(process.envs[root].layer_with_protocol)):
            node = nodes.get(path) or Node(type(baseline.objects[path]).__qualname__, {}, [])
            leaves = {key: Leaf("built", None, old, True, True) for key, old in (env.built or {}).items()}
            leaves |= node.leaves
            leaves[OWN_STATE] = Leaf("linked", env.own_state, None, False, False)
            nodes[path] = node._replace(leaves=leaves, is_opaque=True)

    lost = []
    for path in nodes.keys() & baseline.nodes.keys():
        leaves = nodes[path].leaves
        for name in leaves.keys() & baseline.nodes[path].keys():
            leaf = leaves[name]
            built = baseline.nodes[path][name]
            if leaf.built is None:
                continue
            is_alike = process.format_2_digests.get((*path, name), leaf.built) == leaf.built
            leaves[name] = leaf._replace(built=built.digest if is_alike else _OTHER)
            if leaf.form == "built" and not is_alike and built.size > _MOST_STORED:
                lost.append((*path, name))
    return lost


class SavedBuffer(NamedTuple):
    """A buffer as a checkpoint of format 2 holds it. Stored pickles name this class and its fields."""

    pickled: bytes  # with layouts in the place of all that is long
    chain: list[str]  # the pieces whose patches, one after the other, give its arrays
    settings: dict[str, object]


class SavedBufferReader:
    """The `BufferReader` of a `SavedBuffer`."""

    def __init__(self, saved: SavedBuffer, trial: Folder) -> None:
        self.settings = saved.settings
        self._saved = saved
        self._trial = trial

    def attributes(self) -> bytes:
        return self._saved.pickled

    def array(self, reference: int) -> numpy.ndarray:
        array = numpy.zeros(0)
        for patches in self._links:
            array = _patched(array, patches[reference]) if reference < len(patches) else numpy.zeros(0)
        return array

    def items(self, layout: Layout) -> list[object]:
        _, _, names, places = layout
        wanted = collections.defaultdict(list)
        for index, (number, position) in enumerate(sequences.unpack(places, self.array)):
            wanted[names[number]].append((index, position))
        items: dict[int, object] = {}
        for name, pairs in wanted.items():
            pickles = pickle.loads(_read(self._trial, name))
            items |= {index: pickle.loads(pickles[position]) for index, position in pairs}
        return [items[index] for index in sorted(items)]

    def intact_items(self, layout: Layout) -> list[object]:
        """Return the items of the pieces that are left. Of an episode that grew, the last version counts."""
        items = {}
        for name in layout[2]:
            with contextlib.suppress(LostPiece):
                for item in map(pickle.loads, pickle.loads(_read(self._trial, name))):
                    items[getattr(item, "id_", id(item))] = item
        return list(items.values())

    @functools.cached_property
    def _links(self) -> list[list[_Patch]]:
        return [pickle.loads(_read(self._trial, name)) for name in self._saved.chain]


def _read(trial: Folder, name: str) -> bytes:
    return references.current().fill(pieces.read_piece(trial, name))


def _patched(before: numpy.ndarray, patch: _Patch) -> numpy.ndarray:
    """Return the array that a patch makes of the array before it."""
    dtype, length, shift, mask, by_byte = patch
    array = numpy.zeros(length, dtype)
    if before.dtype == dtype:
        kept = before[shift : shift + length]
        array[: len(kept)] = kept
    differs = numpy.unpackbits(numpy.frombuffer(pieces.decompressed(mask), "u1"), count=length).view(bool)
    values = numpy.frombuffer(pieces.decompressed(by_byte), "u1").reshape(array.itemsize, -1)
    array[differs] = numpy.frombuffer(values.T.tobytes(), dtype)
    return array
