"""From what can be typed to the arguments of `safe_restore`."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import click

from tune_resume._cli.values import UNKNOWN, is_text, number, value_of
from tune_resume._plan.locate import find_experiment
from tune_resume._plan.plan import Choices
from tune_resume._plan.progress import Progress
from tune_resume.errors import ResumeError, did_you_mean

F = TypeVar("F", bound=Callable[..., Any])
_RESOURCES = {"cpu": "cpu", "cpus": "cpu", "gpu": "gpu", "gpus": "gpu", "memory": "memory"}
_NEXT_PAIR = re.compile(r"[,;]\s*(?=[\w./-]+\s*=)")


@dataclass(frozen=True)
class Known:
    """What the experiment tells about the keys that can be typed."""

    config: dict[str, Any] = field(default_factory=dict)
    reported: set[str] = field(default_factory=set)  # the keys of all results, nested with "/"
    rule: str = ""

    @classmethod
    def of(cls, context: click.Context | None) -> Known:
        """Nothing if the experiment cannot be read, which the command itself then explains."""
        if context is None or "path" not in context.params:
            return cls()
        with contextlib.suppress(ResumeError):
            return cls._read(Progress.read(find_experiment(context.params["path"])))
        return cls()

    @classmethod
    def _read(cls, progress: Progress) -> Known:
        trials = progress.state.in_order()
        # A result has the config as it ran, with RLlib's defaults and earlier overrides.
        configs = [
            *(trial.config for trial in trials),
            *(trial.last_result.get("config") for trial in trials),
        ]
        config = functools.reduce(_overlaid, filter(None, configs), dict[str, Any]())
        rows = (row.values for trial in trials for row in trial.rows.values())
        reported = {key for row in rows for key in _keys_in(row, "")}
        return cls(config, reported, progress.latest.stop if progress.latest else "")


def _overlaid(below: Any, above: Any) -> Any:
    if isinstance(below, dict) and isinstance(above, dict):
        return below | {key: _overlaid(below.get(key), value) for key, value in above.items()}
    return below if above is None else above


def _keys_in(result: Mapping[str, Any], prefix: str) -> Iterator[str]:
    for key, value in result.items():
        if not isinstance(value, dict):
            yield prefix + key
        elif prefix or key != "config":
            yield from _keys_in(value, f"{prefix}{key}/")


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


def parse_stop(context: click.Context | None, option: object, given: Sequence[str]) -> dict[str, Any] | None:
    example, known = "training_iteration=20", Known.of(context) if given else Known()
    pairs = _pairs([pair for text in given for pair in _NEXT_PAIR.split(text)], example)
    return {_reported_key(key, known): _number(key, text, example) for key, text in pairs} or None


def _reported_key(key: str, known: Known) -> str:
    """Tune would wait for ever for a key that never comes."""
    for spelling in (key, key.replace(".", "/")):
        if spelling in known.reported or repr(spelling) in known.rule:
            return spelling
    if not known.reported:
        return key
    nested = [name for name in sorted(known.reported) if name.endswith(f"/{key}")]
    hint = (
        f" Did you mean {' or '.join(map(repr, nested[:3]))}?"
        if nested
        else did_you_mean(key, known.reported)
    )
    raise click.BadParameter(
        f"no trial has reported {key!r}, so it would stop none.{hint} "
        "If the key comes only later, pass stop= to safe_restore() in Python."
    )


def parse_resources(context: object, option: object, given: Sequence[str]) -> dict[str, Any] | None:
    pairs = _pairs([pair for text in given for pair in text.split(",")], "cpu=1")
    resources = {_RESOURCES.get(key.lower(), key): _number(key, text, "cpu=1") for key, text in pairs}
    if resources and (min(resources.values()) < 0 or not any(resources.values())):
        raise click.BadParameter("no amount may be negative, and one must be above 0, as in cpu=1.")
    return resources or None


def parse_config(
    context: click.Context | None, option: object, given: Sequence[str]
) -> dict[str, Any] | None:
    current, values = Known.of(context).config if given else {}, {}
    pairs = [pair for text in given for pair in _split_pairs(text, current)]
    for key, text in _pairs(pairs, "env_config.path=/data"):
        path, now = _look_up(key, current)
        if path in values:
            raise click.BadParameter(f"{key} is given twice. Give it once.")
        values[path] = value_of(key, text, now)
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


def _look_up(key: str, config: Mapping[str, Any]) -> tuple[tuple[str, ...], Any]:
    """The path that a key means, and the value there. A dot or a slash may also be part of a name."""
    if key in config:
        return (key,), config[key]
    for separator in re.finditer(r"[./]", key):
        if isinstance(inner := config.get(outer := key[: separator.start()]), dict):
            path, value = _look_up(key[separator.end() :], inner)
            return (outer, *path), value
    return tuple(key.split(".")), UNKNOWN


def _split_pairs(text: str, config: Mapping[str, Any]) -> list[str]:
    """`a=1,b=2` is two pairs where the config has both keys, and `a` does not take text."""
    key, _, value = (part.strip() for part in text.partition("="))
    cuts = (cut for cut in _NEXT_PAIR.finditer(text) if _is_balanced(text[: cut.start()]))
    if not (cut := next(cuts, None)):
        return [text]
    rest = text[cut.end() :]
    first, second = (_look_up(name, config)[1] for name in (key, rest.partition("=")[0].strip()))
    if first is UNKNOWN or second is UNKNOWN or is_text(first):
        raise click.BadParameter(
            f"{text!r} may be one value or several. Repeat --config for each key, "
            f"or quote the value: '{key}=\"{value}\"'."
        )
    return [text[: cut.start()], *_split_pairs(rest, config)]


def _is_balanced(text: str) -> bool:
    """Whether it ends outside any quotes and brackets."""
    bare = re.sub(r"""(["']).*?\1""", "", text)
    return sum(map(bare.count, "[{(")) == sum(map(bare.count, "]})")) and not set(bare) & set("\"'")


def _pairs(given: Sequence[str], example: str) -> Iterator[tuple[str, str]]:
    seen = set()
    for pair in given:
        key, equals, text = pair.partition("=")
        if not (key := key.strip()) or not equals:
            raise click.BadParameter(f"{pair!r} is not KEY=VALUE. Write it like {example}.")
        if key in seen:
            raise click.BadParameter(f"{key} is given twice. Give it once.")
        seen.add(key)
        yield key, text.strip()


def _number(key: str, text: str, example: str) -> float:
    if (value := number(text)) is None:
        raise click.BadParameter(f"{key} needs a number, and got {text!r}. Write it like {example}.")
    return value
