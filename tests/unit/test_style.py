"""Rules for the source that the linters do not know."""

import ast

from tests.lab import CHECKOUT

SOURCE = sorted((CHECKOUT / "tune_resume").rglob("*.py"))


def drops_any_error(node):
    match node:
        case ast.ExceptHandler(type=ast.Name("Exception" | "BaseException") | None, name=None):
            text = ast.unparse(node)
            return (
                not any(isinstance(inner, ast.Raise) for inner in ast.walk(node)) and "exc_info" not in text
            )
        case ast.Call(func=ast.Attribute(attr="suppress"), args=[ast.Name("Exception" | "BaseException")]):
            return True
    return False


def test_a_broad_except_logs_or_keeps_its_error():
    trees = {file.relative_to(CHECKOUT): ast.parse(file.read_bytes()) for file in SOURCE}
    nodes = [(name, node) for name, tree in trees.items() for node in ast.walk(tree)]
    assert [f"{name}:{node.lineno}" for name, node in nodes if drops_any_error(node)] == []


def test_every_module_and_package_says_what_it_is():
    assert [file for file in SOURCE if not ast.get_docstring(ast.parse(file.read_bytes()))] == []
