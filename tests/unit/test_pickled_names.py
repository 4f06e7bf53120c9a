"""The names that stored pickles hold stay importable, as plain Ray loads them too.

The stored experiments are read without unpickling them, so these tests run on every Ray and Python.
"""

import base64
import functools
import io
import pickletools
import pkgutil
import re
import tarfile
import zipfile

import pytest

from tests.lab import CHECKOUT
from tune_resume._state.pickling import Unpickler

pytestmark = pytest.mark.every_ray

ARCHIVES = sorted(path.name for path in (CHECKOUT / "tests/stored").glob("*.tar.gz"))
STORED_NAMES = {
    "tune_resume.callback:RegistryCallback",
    "tune_resume.registry:ResumeRegistry",
    "tune_resume.handles:Lazy",
    "tune_resume.handles:Artifact",
    "tune_resume._worker.registrations:Registrations",
    "tune_resume._worker.setup:Setup",
    "tune_resume._record.blobs:Blobs",
    "tune_resume._record.folder:Folder",
    "tune_resume._rllib.warm:WarmStart",
    "tune_resume._rllib.warm:Source",
}
# These come with a failed trial, a factory of RLlib callbacks, or a logger that an earlier run has used.
OTHER_NAMES = {
    "tune_resume._ray.history:_keep_staged",
    "tune_resume._ray.history:_continue_csv",
    "tune_resume._rllib.warm:with_sources",
    "tune_resume.errors:ResumeError",
    "tune_resume.errors:DamagedRecord",
    "tune_resume.errors:ExperimentInUse",
    "tune_resume.errors:ExperimentNotFound",
    "tune_resume.errors:IncompatibleRecord",
    "tune_resume.errors:InvalidMetric",
    "tune_resume.errors:MissingRegistration",
    "tune_resume.errors:UnsupportedRay",
}
# These are in the checkpoints of format 2. Only we load them, so they may move.
STATE_NAMES = {
    f"tune_resume._rllib.state.{name}"
    for names in (
        (
            "carrier:SavedState",
            "process:SavedProcess",
            "buffers:SavedBuffer",
            "envs:SavedEnv",
            "tape:Recording",
        ),
        ("snapshot:Snapshot", "snapshot:Node", "snapshot:Leaf", "snapshot:TensorLeaf"),
        ("tensors:Packed", "tensors:unpack", "pickling:built_object", "pickling:new_lock"),
    )
    for name in names
}
PICKLE = re.compile(rb"\x80[\x02-\x05]")
# Tune writes pickles into its JSON as hexadecimal, and the journal as base64.
AS_HEX, AS_BASE64 = re.compile(rb'"(800[2-5](?:[0-9a-f]{2})+)\\*"'), re.compile(rb'"(gA[I-X][\w+/]+=*)"')


def pickles_in(data):
    """Yield each pickle that the data is or holds, at any depth."""
    if PICKLE.match(data):
        yield data
        inner = [value for _, value, _ in pickletools.genops(data) if isinstance(value, bytes)]
    elif data.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            inner = [archive.read(name) for name in archive.namelist()]
    else:
        inner = [bytes.fromhex(text.decode()) for text in AS_HEX.findall(data)]
        inner += [base64.b64decode(text) for text in AS_BASE64.findall(data)]
    for value in inner:
        yield from pickles_in(value)


def names_in(pickle):
    """Yield "module:name" for each class and function that loading the pickle would import."""
    pushed, memo = [], []
    for opcode, value, _ in pickletools.genops(pickle):
        if opcode.name == "MEMOIZE":
            memo.append(pushed[-1])
        elif opcode.name == "GLOBAL":
            yield value.replace(" ", ":")
        elif opcode.name == "STACK_GLOBAL":
            yield ":".join(pushed[-2:])
        if opcode.name not in ("MEMOIZE", "FRAME"):
            pushed.append(memo[value] if memo and opcode.name.endswith("BINGET") else value)


@functools.cache
def our_names_in(archive):
    with tarfile.open(CHECKOUT / "tests/stored" / archive) as tar:
        files = [tar.extractfile(member).read() for member in tar if member.isfile()]
    pickles = {pickle for data in files for pickle in pickles_in(data) if b"tune_resume" in pickle}
    return {name for pickle in pickles for name in names_in(pickle) if name.startswith("tune_resume")}


@pytest.mark.parametrize("name", sorted(STORED_NAMES | OTHER_NAMES))
def test_a_stored_name_is_importable_at_its_old_path(name):
    assert callable(pkgutil.resolve_name(name))


@pytest.mark.parametrize("archive", ARCHIVES)
def test_every_name_of_ours_in_a_stored_experiment_resolves(archive):
    names = our_names_in(archive)
    assert names
    for name in names:
        assert callable(Unpickler(io.BytesIO()).find_class(*name.split(":"))), name


def test_the_experiments_of_the_pinned_ray_hold_the_names_of_format_1():
    found = our_names_in("format-1-ppo-ray-2.8.tar.gz") | our_names_in("format-1-asha-ray-2.8.tar.gz")
    assert found == STORED_NAMES


@pytest.mark.parametrize("ray", ["2.8", "2.61"])
def test_the_experiments_with_carried_state_hold_all_of_its_names(ray):
    archives = (f"format-2-whole-{name}-ray-{ray}.tar.gz" for name in ("ppo", "dqn", "loop"))
    found = {name for archive in archives for name in our_names_in(archive)}
    assert {name for name in found if name.startswith("tune_resume._rllib.state.")} == STATE_NAMES
