"""The contract table against the installed Ray, and against our own source."""

import ast
import configparser
import inspect
import pkgutil
import re
from pathlib import Path

import pytest
import ray

import tune_resume
from tune_resume._ray import contract

PACKAGE = Path(tune_resume.__file__).parent
TREES = {file.relative_to(PACKAGE).as_posix(): ast.parse(file.read_bytes()) for file in PACKAGE.rglob("*.py")}
PRIVATE = re.compile(r"_[a-zA-Z]\w*")
# These are Python's, another package's or our own, or are only text, such as the end of a file's name.
NOT_RAYS = {"_getframe", "_current_frames", "_exit", "_asdict", "_abc_impl", "_frombuffer", "_reconstruct"}
NOT_RAYS |= {"_vendor", "_marker", "_spaces", "_pickle", "_type"}
NOT_RAYS |= {"_abc_", "_cached_spec", "_space", "_queue", "_thread", "_step", "_strip_protocol"}
NOT_RAYS |= {"_base", "_make", "_replace", "_fields", "_run_module_as_main"}
NOT_RAYS |= {"_ray_trace_ctx", "_hostname", "_node_ip", "_pid", "_time_total_s"}  # no members of anything


@pytest.mark.parametrize("feature", sorted({name.feature for name in contract.table()}))
def test_this_ray_has_every_name_that_a_feature_needs(feature):
    names = [name for name in contract.table() if name.feature == feature and name.is_expected()]
    faults = [fault for name in names if (fault := name.fault())]
    assert not faults, (
        f"With Ray {ray.__version__}: {names[0].loss}. docs/dev/architecture.md says what to do."
    )
    assert not ray.is_initialized()


def test_our_quick_reader_finds_the_rows_that_configparser_does():
    parser = configparser.ConfigParser(delimiters="=", interpolation=None)
    parser.optionxform = str
    parser.read(PACKAGE / "_ray/contract.ini")
    expected = []
    for feature in parser.sections():
        rows = dict(parser[feature])
        loss = rows.pop("loss")
        for key, members in rows.items():
            expected += [(feature, loss, key, name) for name in re.sub(r"\([^)]*\)", "", members).split()]
    table = contract.table()
    assert [(n.feature, n.loss, f"{n.owner} {n.releases}".strip(), n.member) for n in table] == expected


def is_function(name):
    owner = pkgutil.resolve_name(name.owner)
    member = inspect.getattr_static(owner, name.member, None)
    return inspect.isfunction(member) or isinstance(member, staticmethod | classmethod)


def test_every_function_in_the_table_has_its_parameters():
    bare = [name for name in contract.table() if name.is_expected() and name.parameters is None]
    assert [str(name) for name in bare if is_function(name)] == []


def defined_by_us():
    """Our modules, functions, classes and variables, and the attributes that we set on `self`."""
    yield from (part for file in TREES for part in file.removesuffix(".py").split("/"))
    for node in (node for tree in TREES.values() for node in ast.walk(tree)):
        match node:
            case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Name(name, ast.Store()):
                yield name
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                yield name


def private_names_in(tree, ours):
    """Attributes of other objects, imports from Ray and texts that are a name or a list of names."""
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(ast.Name("self"), _):
                pass
            case ast.Attribute(_, name) if name not in ours:
                yield name
            case ast.Constant(str(text)) if all(word.isidentifier() for word in text.split()):
                yield from (word for word in text.split() if word not in ours)
            case ast.ImportFrom(module, names) if module.split(".")[0] == "ray":
                yield from (*module.split("."), *(alias.name for alias in names))


def used_privately(ours):
    return {
        (file, name)
        for file, tree in TREES.items()
        if file != "_trainables/internals.py"  # which has those of numpy, torch and Lightning
        for name in private_names_in(tree, ours)
        if PRIVATE.fullmatch(name) and name not in NOT_RAYS and not name.startswith("_tune_resume")
    }


def test_every_private_name_that_we_use_is_in_the_table():
    listed = {part for name in contract.table() for part in str(name).split(".")}
    used = used_privately(set(defined_by_us()))
    assert len(used) > 100
    assert sorted((file, name) for file, name in used if name not in listed) == []


def test_private_names_are_used_only_by_the_adapters():
    used = used_privately(set(defined_by_us()))
    is_adapter = re.compile(r"_ray/.*|.*internals\.py").fullmatch
    # `status` reads this key of Tune's state file, and may not import Ray.
    assert [(file, name) for file, name in used if not is_adapter(file)] == [
        ("_experiment/tune_state.py", "_metric")
    ]


def test_the_table_lists_no_private_name_that_we_have_stopped_using():
    words = {word for file in TREES for word in re.findall(r"\w+", (PACKAGE / file).read_text())}
    assert [str(name) for name in contract.table() if name.member not in words] == []
