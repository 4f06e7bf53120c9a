"""From what can be typed to the arguments of `safe_restore`."""

from __future__ import annotations

import ast
import contextlib
import json
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import click

from tune_resume._recovery.plan import Choices

F = TypeVar("F", bound=Callable[..., Any])
_RESOURCES = {"cpu": "cpu", "cpus": "cpu", "gpu": "gpu", "gpus": "gpu", "memory": "memory"}


def choices_options(command: F) -> F:
    for name, help_text in (
        ("--skip-unfinished", "Leave interrupted trials as they are."),
        ("--restart-errored", "Start failed trials again from the beginning."),
        ("--resume-errored", "Go on with failed trials from their last checkpoint."),
    ):
        command = click.option(name, is_flag=True, help=help_text)(command)
    return command


def choices_of(resume_errored: bool, restart_errored: bool, skip_unfinished: bool) -> Choices:
    if resume_errored and restart_errored:
        raise click.UsageError("--resume-errored and --restart-errored exclude each other. Give one of them.")
    return Choices(not skip_unfinished, resume_errored, restart_errored)


def parse_stop(context: object, option: object, given: Sequence[str]) -> dict[str, Any] | None:
    example = "training_iteration=20"
    return {key: _number(key, text, example) for key, text in _pairs(given, example)} or None


def parse_resources(context: object, option: object, given: Sequence[str]) -> dict[str, Any] | None:
    pairs = _pairs([pair for text in given for pair in text.split(",")], "cpu=1")
    resources = {_RESOURCES.get(key.lower(), key): _number(key, text, "cpu=1") for key, text in pairs}
    if resources and (min(resources.values()) < 0 or not any(resources.values())):
        raise click.BadParameter("no amount may be negative, and one must be above 0, as in cpu=1.")
    return resources or None


def parse_config(context: object, option: object, given: Sequence[str]) -> dict[str, Any] | None:
    values = {
        tuple(key.split(".")): _value(key, text) for key, text in _pairs(given, "env_config.path=/data")
    }
    config: dict[str, Any] = {}
    for path, value in values.items():
        if not all(path):
            raise click.BadParameter(f"{'.'.join(path)!r} has an empty part. Write it like env_config.path.")
        if outer := next((path[:n] for n in range(1, len(path)) if path[:n] in values), None):
            raise click.BadParameter(f"{'.'.join(outer)} is given both as a whole and in part. Give one.")
        holder = config
        for key in path[:-1]:
            holder = holder.setdefault(key, {})
        holder[path[-1]] = value
    return config or None


def _pairs(given: Sequence[str], example: str) -> Iterator[tuple[str, str]]:
    seen = set()
    for pair in given:
        key, equals, text = pair.partition("=")
        if not (key := key.strip()) or not equals:
            raise click.BadParameter(f"{pair!r} is not KEY=VALUE. Write it like {example}.")
        if key in seen:
            raise click.BadParameter(f"{key} is given twice. Give it once.")
        seen.add(key)
        yield key, text


def _number(key: str, text: str, example: str) -> float:
    for kind in (int, float):
        with contextlib.suppress(ValueError, OverflowError):
            if not math.isnan(number := kind(text)):
                return number
    raise click.BadParameter(f"{key} needs a number, and got {text!r}. Write it like {example}.")


def _value(key: str, text: str) -> Any:
    """JSON or a Python literal, or else the text itself."""
    with contextlib.suppress(ValueError):
        return json.loads(text)
    with contextlib.suppress(ValueError, SyntaxError, TypeError):
        return ast.literal_eval(text)
    if text.lstrip().startswith(("[", "{")):
        raise click.BadParameter(
            f"{key} got {text!r}, which is not a whole list or dict. Quote it, as in '{key}=[64, 64]'."
        )
    return text
