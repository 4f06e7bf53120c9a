"""The options that say what to resume and what to change, parsed into the arguments of `safe_restore`.

`--stop` and `--config` are read against the experiment's own results and configs, so that a mistyped key or
an ambiguous value is refused before Ray starts.
"""

import contextlib
import functools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import click

from tune_resume._cli.flags import errored_options
from tune_resume._cli.values import UNKNOWN, is_text, parse_number, parse_value
from tune_resume._common.nested import flattened, merged
from tune_resume._experiment.experiment import Experiment
from tune_resume._experiment.locate import find_experiment
from tune_resume._experiment.progress import Progress
from tune_resume._plan.plan import Choices
from tune_resume.errors import ResumeError, did_you_mean

_RESOURCES = {"cpu": "cpu", "cpus": "cpu", "gpu": "gpu", "gpus": "gpu", "memory": "memory"}
_NEXT_PAIR = re.compile(r"[,;]\s*(?=[\w./-]+\s*=)")  # the separator before another KEY=

_Command = Callable[..., None]


def choices_options(command: _Command) -> _Command:
    """Add the flags that choose which trials run, and pass them to the command as `choices`."""

    @errored_options
    @click.option("--skip-unfinished", is_flag=True, help="Leave interrupted trials as they are.")
    @functools.wraps(command)
    def run(resume_errored: bool, restart_errored: bool, skip_unfinished: bool, **others: object) -> None:
        command(choices=Choices(not skip_unfinished, resume_errored, restart_errored), **others)

    return run


def checkpoint_options(command: _Command) -> _Command:
    """Add the options that choose one checkpoint."""
    for option in (
        click.option("--mode", type=click.Choice(["min", "max"], False), help="Which end of it is best."),
        click.option("--metric", metavar="KEY", help="The result that says what is best."),
        click.option(
            "--checkpoint", metavar="ITERATION", callback=_parse_checkpoint, help="Or 'best' or 'latest'."
        ),
        click.option("--trial", metavar="ID", help="A trial's id, or 'best'."),
    ):
        command = option(command)
    return command


def _parse_checkpoint(context: object, _: object, text: str | None) -> str | int | None:
    if text is None:
        return None
    text = text.strip().lower()
    if text in ("best", "latest"):
        return text
    number = parse_number(text)
    if number is None or not 0 <= number < math.inf or number != int(number):
        raise click.BadParameter(
            f"{text!r} is no iteration. Give one that `status --trial` lists, 'best' or 'latest'."
        )
    return int(number)


def _experiment_of(context: click.Context | None) -> Experiment | None:
    """Read the command's experiment. Return None if that fails, which the command itself then explains."""
    if context and "path" in context.params:
        with contextlib.suppress(ResumeError):
            folder = find_experiment(context.params["path"])
            return Progress.read(folder, context.params.get("launch")).experiment
    return None


def parse_stop(context: click.Context | None, _: object, given: Sequence[str]) -> dict[str, float] | None:
    """Parse each `--stop KEY=LIMIT` into one stopping rule."""
    if not given:
        return None
    experiment = _experiment_of(context)
    example = "training_iteration=20"
    limits = dict(_pairs([pair for text in given for pair in _NEXT_PAIR.split(text)], example))

    metrics = _metrics_of(experiment, set(limits)) if experiment else set()
    rule = experiment.latest.run.stop if experiment and experiment.latest else ""
    return {_metric_named(key, metrics, rule): _number(key, text, example) for key, text in limits.items()}


def _metrics_of(experiment: Experiment, wanted: set[str]) -> set[str]:
    """Return the keys of all results, or only of the last results if these have every wanted key."""
    trials = experiment.in_order()
    latest = _keys_of(trial.last_row.values for trial in trials)
    if wanted <= latest:
        return latest
    return _keys_of(row.values for trial in trials for row in trial.rows.values())


def _keys_of(results: Iterable[dict[str, object]]) -> set[str]:
    """Return the keys of results, nested with "/", without those of their configs."""
    keys = set()
    for result in results:
        if isinstance(result.get("config"), dict):
            result = result | {"config": {}}
        keys |= {key for key, value in flattened(result).items() if not isinstance(value, dict)}
    return keys


def _metric_named(key: str, metrics: set[str], rule: str) -> str:
    """Return the result key that `key` means. Refuse an unknown one, for which Tune would wait for ever."""
    for spelling in (key, key.replace(".", "/")):
        if spelling in metrics or repr(spelling) in rule:
            return spelling
    if not metrics:
        return key
    nested = [repr(name) for name in sorted(metrics) if name.endswith(f"/{key}")]
    hint = f" Did you mean {' or '.join(nested[:3])}?" if nested else did_you_mean(key, metrics)
    raise click.BadParameter(
        f"no trial has reported {key!r}, so it would stop none.{hint} "
        "If the key comes only later, pass stop= to safe_restore() in Python."
    )


def parse_resources(context: object, _: object, given: Sequence[str]) -> dict[str, float] | None:
    """Parse each `--resources NAME=AMOUNT` into the resources of one trial."""
    if not given:
        return None
    pairs = _pairs(",".join(given).split(","), "cpu=1")
    resources = {_RESOURCES.get(key.lower(), key): _number(key, text, "cpu=1") for key, text in pairs}
    if min(resources.values()) < 0 or not any(resources.values()):
        raise click.BadParameter("no amount may be negative, and one must be above 0, as in cpu=1.")
    return resources


def parse_config(context: click.Context | None, _: object, given: Sequence[str]) -> dict[str, object] | None:
    """Parse each `--config KEY=VALUE` into one nested dict of overrides."""
    if not given:
        return None
    experiment = _experiment_of(context)
    current = _config_of(experiment) if experiment else {}

    values = {}
    pairs = [pair for text in given for pair in _split_pairs(text, current)]
    for key, text in _pairs(pairs, "env_config.path=/data"):
        path, current_value = _look_up(key, current)
        if path in values:
            raise click.BadParameter(f"{key} is given twice. Give it once.")
        values[path] = parse_value(key, text, current_value)

    overrides: dict[str, object] = {}
    for path, value in values.items():
        if not all(path):
            raise click.BadParameter(f"{'.'.join(path)!r} has an empty part. Write it like env_config.path.")
        for end in range(1, len(path)):
            if path[:end] in values:
                outer = ".".join(path[:end])
                raise click.BadParameter(f"{outer} is given both as a whole and in part. Give one.")
        for key in reversed(path):
            value = {key: value}
        overrides = merged(overrides, value)
    return overrides


def _config_of(experiment: Experiment) -> dict[str, object]:
    """Return every key that any trial's config has, with one of its values."""
    trials = experiment.in_order()
    configs: list[object] = [trial.config for trial in trials]
    # A result has the config as it ran, with RLlib's defaults and earlier overrides.
    configs += [trial.last_row.values.get("config") for trial in trials]
    config = functools.reduce(_overlaid, filter(None, configs), None)
    return config if isinstance(config, dict) else {}


def _overlaid(below: object, above: object) -> object:
    """Merge nested dicts. Unlike in `merged`, None replaces no value, because None tells no type."""
    if isinstance(below, dict) and isinstance(above, dict):
        return below | {key: _overlaid(below.get(key), value) for key, value in above.items()}
    return below if above is None else above


def _look_up(key: str, config: Mapping[str, object]) -> tuple[tuple[str, ...], object]:
    """Return the path that a key means and the value there. A dot or a slash may be part of a name."""
    if key in config:
        return (key,), config[key]
    for separator in re.finditer(r"[./]", key):
        outer = key[: separator.start()]
        inner = config.get(outer)
        if isinstance(inner, dict):
            path, value = _look_up(key[separator.end() :], inner)
            return (outer, *path), value
    return tuple(key.split(".")), UNKNOWN


def _split_pairs(text: str, config: Mapping[str, object]) -> list[str]:
    """Split `a=1,b=2` into pairs. Refuse it unless the config has both keys and `a` is not text."""
    separators = (match for match in _NEXT_PAIR.finditer(text) if _is_balanced(text[: match.start()]))
    separator = next(separators, None)
    if not separator:
        return [text]

    key, _, value = map(str.strip, text.partition("="))
    rest = text[separator.end() :]
    _, first = _look_up(key, config)
    _, second = _look_up(rest.partition("=")[0].strip(), config)
    if first is UNKNOWN or second is UNKNOWN or is_text(first):
        raise click.BadParameter(
            f"{text!r} may be one value or several. Repeat --config for each key, "
            f"or quote the value: '{key}=\"{value}\"'."
        )
    return [text[: separator.start()], *_split_pairs(rest, config)]


def _is_balanced(text: str) -> bool:
    """Tell whether the text ends outside any quotes and brackets."""
    bare = re.sub(r"""(["']).*?\1""", "", text)
    return sum(map(bare.count, "[{(")) == sum(map(bare.count, "]})")) and not set(bare) & set("\"'")


def _pairs(given: Sequence[str], example: str) -> Iterator[tuple[str, str]]:
    """Yield the key and the value's text of each KEY=VALUE. Refuse a key that is given twice."""
    seen = set()
    for pair in given:
        key, equals, text = map(str.strip, pair.partition("="))
        if not key or not equals:
            raise click.BadParameter(f"{pair!r} is not KEY=VALUE. Write it like {example}.")
        if key in seen:
            raise click.BadParameter(f"{key} is given twice. Give it once.")
        seen.add(key)
        yield key, text


def _number(key: str, text: str, example: str) -> float:
    if (value := parse_number(text)) is None:
        raise click.BadParameter(f"{key} needs a number, and got {text!r}. Write it like {example}.")
    return value
