"""The manual agrees with the code: its calls, its commands, its reference and its links.

`mkdocs build --strict` checks the links inside docs/, and tests/e2e/test_manual.py runs the main examples.
"""

import ast
import inspect
import re
import shlex
import textwrap

import click
import pytest

import tune_resume
from tests.lab import CHECKOUT
from tune_resume._cli import main

TOP_PAGES = ["README.md", "CONTRIBUTING.md", "CHANGELOG.md"]
PAGES = TOP_PAGES + sorted(path.relative_to(CHECKOUT).as_posix() for path in CHECKOUT.glob("docs/**/*.md"))
CALLABLES = [name for name in tune_resume.__all__ if not hasattr(tune_resume.errors, name)]


def read(page):
    return (CHECKOUT / page).read_text(encoding="utf-8")


def blocks(text, language):
    return [textwrap.dedent(code) for code in re.findall(rf"```{language}\n(.*?) *```", text, re.DOTALL)]


def check_code(code):
    """Raise unless the code compiles, and its imports and calls of our names fit the real ones."""
    compile(code, "<block>", "exec")
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.ImportFrom) and node.module == "tune_resume":
            assert {alias.name for alias in node.names} <= set(tune_resume.__all__)
        if isinstance(node, ast.Call):
            name, _, method = ast.unparse(node.func).removeprefix("tune_resume.").partition(".")
            if name in CALLABLES and (not method or method.isidentifier()):
                function = getattr(tune_resume, name)
                signature = inspect.signature(getattr(function, method) if method else function)
                signature.bind(*node.args, **{keyword.arg: keyword.value for keyword in node.keywords})


def command_named(name):
    command = main.get_command(click.Context(main), name)
    assert command, f"tune-resume has no command {name!r}"
    return command


def options_of(name):
    return {
        option for param in command_named(name).params for option in param.opts if option.startswith("--")
    }


def check_command(line):
    """Raise unless the words after `tune-resume` are a real command with real options."""
    name, *words = shlex.split(line, comments=True)
    assert {word for word in words if word.startswith("--")} <= options_of(name), line


def anchors_of(page):
    """Return the anchors that GitHub gives to the headings of a page."""
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_a_page_has_only_real_calls_and_commands(page):
    text = read(page)
    for code in blocks(text, "python"):
        check_code(code)
    for line in re.findall(r"^\$ .*?\btune-resume (.*)", text, re.MULTILINE):
        check_command(line)


@pytest.mark.parametrize(
    "code",
    [
        "safe_restore(path, changes={})",
        "fork(path)",
        "ResumeRegistry.load()",
        "from tune_resume import restore",
        "for epoch in resumable(range(3))",
    ],
)
def test_a_wrong_example_is_noticed(code):
    with pytest.raises((TypeError, AssertionError, SyntaxError)):
        check_code(code)


@pytest.mark.parametrize("line", ["restart PATH", "status PATH --everything"])
def test_a_wrong_command_is_noticed(line):
    with pytest.raises(AssertionError):
        check_command(line)


@pytest.mark.parametrize("name", CALLABLES)
def test_a_docstring_has_every_argument_and_only_real_calls(name):
    function = getattr(tune_resume, name)
    docstring = inspect.getdoc(function)
    section = re.search(r"^Args:\n(.*?)(?=^\S|\Z)", docstring, re.MULTILINE | re.DOTALL)[1]
    assert re.findall(r"^    \**(\w+):", section, re.MULTILINE) == list(
        inspect.signature(function).parameters
    )
    for code in blocks(docstring, "python"):
        check_code(code)


def test_the_reference_has_every_public_name():
    listed = re.findall(r"^::: tune_resume\.(\w+)$", read("docs/reference.md"), re.MULTILINE)
    assert sorted(listed) == sorted(tune_resume.__all__)


def test_the_reference_has_every_command_with_its_options():
    rows = re.findall(r"^\| `(\w+)` \| (`--.*) \|$", read("docs/reference.md"), re.MULTILINE)
    listed = {name: set(re.findall(r"--[\w-]+", options)) for name, options in rows}
    names = main.list_commands(click.Context(main))
    assert listed == {name: options_of(name) - {"--help"} for name in names}


@pytest.mark.parametrize("page", TOP_PAGES)
def test_the_links_outside_the_site_lead_to_files_and_headings(page):
    for link in re.findall(r"\]\((?!\w+:)([^)]+)\)", read(page)):
        path, _, anchor = link.partition("#")
        target = CHECKOUT / (path or page)
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link
