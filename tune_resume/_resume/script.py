"""What the resuming script or notebook asks for, compared with what was recorded.

The record is what resumes. A script that describes another search is refused, since it would get results
that are not its own. Other differences are named, as an edited file is.
"""

import inspect
import pickle
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ray import tune
from ray.tune.schedulers import TrialScheduler

from tune_resume._code.invocation import script_file
from tune_resume._common.containment import contained, ignored
from tune_resume._common.nested import flattened
from tune_resume._common.users_code import attributes_of
from tune_resume._common.wording import option, spelled
from tune_resume._experiment.experiment import Experiment
from tune_resume._pickles import portable
from tune_resume._pickles.comparison import differences
from tune_resume._plan.problems import Problem
from tune_resume._ray import registry, search
from tune_resume._ray.tuner import TunerFile
from tune_resume._record.attempt import Attempt
from tune_resume._resume.request import Request, Script
from tune_resume._search import descriptions
from tune_resume._search.descriptions import describe, describe_space
from tune_resume._worker.registrations import Registrations

_LOSS = "An edit to the script's functions or settings may be passed over without a word"
_CHANGEABLE = ("stop", "num_samples", "time_budget_s", "max_concurrent_trials")  # by an option of this name
_LONGEST = 200  # characters of a value in a message


def compare_with_script(request: Request, experiment: Experiment, registered: Registrations) -> list[Problem]:
    """Return the ways in which this process disagrees with the record. Call it before loading any pickle."""
    is_notebook = not script_file() and any(map(_is_own_definition, _main().values()))
    problems: list[Problem] = []
    if experiment.latest and (request.script or is_notebook):
        with contained(_LOSS):
            with registry.classes_left_alone():
                comparison = _Comparison(request, experiment, experiment.latest, registered)
            if request.script:
                problems += comparison.of_arguments()
            problems += comparison.of_definitions(is_notebook)
    return problems


class _Comparison:
    """Compares this process's arguments and registrations with copies of the recorded ones.

    Those that do not load are left out, since the resume reports them. Each `_of_` method yields the
    differences in one group of arguments.
    """

    def __init__(
        self, request: Request, experiment: Experiment, last: Attempt, registered: Registrations
    ) -> None:
        self._request = request
        self._experiment = experiment
        self._last = last
        self._given: dict[str, Any] = dict(request.fallbacks)
        self._script = request.script or Script({}, {}, {}, is_run_again=False)

        self._recorded: dict[str, Any] = {}
        blobs = experiment.record.blobs
        for name, digest in last.parts.items():
            with ignored():
                self._recorded[name] = portable.loads_here(blobs.get(digest, name), blobs)
        with ignored():
            self._recorded["tuner"] = TunerFile(self._recorded.pop("tuner"))
        self._settings = self._recorded.get("settings", {})

        self._registered: dict[str, tuple[object, object]] = {}
        keys = registered.entries.keys() - request.bundle.registrations.entries.keys()
        for entries in self._recorded.pop("registry", ()):
            for kind, name in entries.keys() & keys:
                with ignored():
                    old = portable.loads_here(entries[kind, name], blobs)
                    new = pickle.loads(registered.entries[kind, name])
                    self._registered[f"the {kind} {name!r}"] = old, new

    def of_arguments(self) -> Iterator[Problem]:
        """Yield a problem if the script describes another search, and warnings for its other settings."""
        folder = self._experiment.folder
        lines = (*self._of_trainable(), *self._of_space(), *self._of_search())
        if lines and self._script.is_run_again:
            text = "The script is unchanged, but these values differ from the recorded ones, which resume:"
            yield Problem("warning", "arguments", text, lines)
        elif lines:
            listing = "\n  ".join(lines)
            advice = spelled(
                "To start a new experiment, give RunConfig another name. To go on with the recorded one, "
                f"put these back, or call safe_restore({folder.as_arguments}).fit(). Either takes "
                "config= for a value that is to change.",
                "To start a new run, pass --new. To go on with the recorded one, put these back.",
            )
            text = f"{folder} holds another experiment than this script describes:\n  {listing}\n{advice}"
            yield Problem("problem", "arguments", text)

        yield from self._of_limits()
        if self._script.is_run_again:
            return
        if lines := (*self._of_other_settings(), *self._of_callbacks()):
            text = "These recorded settings stay, not this script's. Only a new experiment can have others:"
            yield Problem("warning", "arguments", text, lines)

    def of_definitions(self, is_notebook: bool) -> Iterator[Problem]:
        """Yield the code and data that are stored by value, and that this process has another version of."""
        request = self._request
        pairs = dict(self._registered)
        for name in ("trainable", "param_space", "stop"):
            if name in self._given and name in self._recorded:
                pairs[name] = self._recorded[name], self._given[name]
        if is_notebook:
            pairs |= self._redefinitions()

        followed = [item for value in request.passed.values() for item in portable.definitions_in(value)]
        edited: list[str] = []
        for name, (old, new) in pairs.items():
            places = differences(old, new)
            if places:
                registry.protect_from_unpickling(portable.definitions_in(new))
            if name in request.passed or any(new is item for item in followed):
                continue
            if name in self._registered:
                edited += (f"{place}, in {name}" if place else name for place in places)
            elif name == "trainable":
                edited += (place or "the trainable's arguments" for place in places)
            elif name not in request.changes.replacements():
                edited += filter(None, places)  # `of_arguments` has compared the plain data

        if edited and request.code == "recorded" and not self._script.is_run_again:
            text = (
                "These have changed since they were recorded. The recorded versions run; "
                f"{option('code', 'current')} uses the new ones, if they are registered or passed again."
            )
            yield Problem("warning", "source", text, tuple(dict.fromkeys(edited)))

    def _redefinitions(self) -> dict[str, tuple[object, object]]:
        """Pair the notebook's recorded functions and classes with those that now have their names."""
        pairs = {}
        for value in (*self._recorded.values(), *(old for old, _ in self._registered.values())):
            for old in portable.definitions_in(value):
                new = _main().get(old.__qualname__) if _is_own_definition(old) else None
                if _is_own_definition(new):
                    pairs[f"__main__.{old.__qualname__}"] = old, new
        return pairs

    def _of_trainable(self) -> Iterator[str]:
        name = tune.Experiment.get_trainable_name(self._given["trainable"])
        if name != self._last.run.trainable:
            yield f"the trainable: {self._last.run.trainable} -> {name}"

    def _of_space(self) -> Iterator[str]:
        recorded = flattened(self._recorded.get("param_space"))
        overrides = flattened(self._recorded.get("config")) | flattened(self._request.changes.config)
        given = flattened(self._given["param_space"])
        described = describe_space(self._given["param_space"])
        changed = {change.name for change in descriptions.differences(self._last.run.space, described)}
        for path in {**self._last.run.space, **given}:
            if path in given and path in overrides and _is_same_data(overrides[path], given[path]):
                continue
            if path in given and path in recorded:
                is_same = _is_same_data(recorded[path], given[path])
            else:
                is_same = path not in changed
            if not is_same:
                yield _change(f"param_space[{path}]", self._last.run.space.get(path), described.get(path))

    def _of_search(self) -> Iterator[str]:
        for name in ("metric", "mode"):
            old = self._settings.get(name)
            new = self._script.settings[name]
            if old and new and old != new:
                yield f"{name}: {old!r} -> {new!r}"
        for name, old, new in self._algorithms():
            if type(old).__name__ != type(new).__name__:
                yield f"the {name}: {type(old).__name__} -> {type(new).__name__}"
                continue
            spaces = [_options_of(old).get("space"), _options_of(new).get("space")]
            if all(isinstance(space, Mapping) for space in spaces) and differences(*spaces):
                yield f"the {name}'s own space has other contents"

    def _of_limits(self) -> Iterator[Problem]:
        searcher = self._recorded.get("searcher")
        limit = self._settings.get("max_concurrent_trials") or search.concurrency_of(searcher)
        recorded = {name: describe(value) for name, value in self._settings.items()}
        recorded |= {"stop": self._last.run.stop, "max_concurrent_trials": describe(limit)}
        given = {**self._script.settings, "stop": self._given["stop"] or None}
        given["max_concurrent_trials"] = search.concurrency_of(self._given["searcher"])
        for name in _CHANGEABLE:
            new = describe(given[name])
            if getattr(self._request.changes, name) is None and recorded.get(name, new) != new:
                text = f"The recorded {name}={recorded[name]} stays, not this script's {new}."
                advice = spelled(f"pass {name}=", f"use `tune-resume resume` with {option(name)}")
                yield Problem("warning", "arguments", f"{text} To change it, {advice}.")

    def _of_other_settings(self) -> Iterator[str]:
        recorded = self._settings
        given = self._script.settings
        for name in ("max_failures", "fail_fast"):
            if name in recorded and recorded[name] != given[name]:
                yield _change(name, describe(recorded[name]), describe(given[name]))

        checkpoints = "checkpoint_config", recorded.get("checkpoint_config"), given["checkpoint_config"]
        for name, old, new in (checkpoints, *self._algorithms()):
            if type(old).__name__ != type(new).__name__:
                continue
            before = _options_of(old)
            for key, value in _options_of(new).items():
                if key in before and differences(before[key], value):
                    yield _change(f"{name}.{key}", describe(before[key]), describe(value))

    def _of_callbacks(self) -> Iterator[str]:
        for name, value in self._script.options.items():
            if (
                name not in self._request.options
                and name != "save_within_s"
                and (old := dict(self._last.options)[name]) != value
            ):
                yield _change(f"RegistryCallback.{name}", describe(old), describe(value))
        recorded = self._recorded.get("callbacks")
        if recorded is None and "tuner" in self._recorded:
            recorded = self._recorded["tuner"].run_config.callbacks
        if recorded is not None and self._request.changes.callbacks is None:
            before = _class_names(recorded)
            unless = spelled(", unless you pass callbacks=", "")
            now = _class_names(self._script.settings["callbacks"])
            if now != before:
                yield f"callbacks: {before} -> {now}{unless}"

    def _algorithms(self) -> Iterator[tuple[str, object, object]]:
        """Yield the recorded and the script's searcher and scheduler."""
        if self._last.origin:  # a fork searches nothing
            return
        if "searcher" in self._recorded:
            recorded = search.innermost(self._recorded["searcher"])
            yield "searcher", recorded, search.innermost(self._given["searcher"])
        if "scheduler" in self._recorded:
            yield "scheduler", self._recorded["scheduler"], self._script.settings["scheduler"]


def _options_of(value: object) -> dict[str, object]:
    """Return what an object was built with. Tune fills in what was left as None."""
    kept = {
        name.lstrip("_"): item for name, item in getattr(value, "__dict__", {}).items() if item is not None
    }
    if isinstance(value, TrialScheduler):  # ASHA keeps its grace period only in its brackets
        return {name: item for name, item in kept.items() if not callable(item)}  # those hold the scheduler
    return {name: kept[name] for name in inspect.signature(type(value)).parameters if name in kept}


def _class_names(callbacks: Iterable[object]) -> list[str]:
    return sorted(
        cls.__name__ for cls in map(type, callbacks) if not cls.__module__.startswith("tune_resume.")
    )


def _is_same_data(old: object, new: object) -> bool:
    """Tell whether two values differ at most inside of functions, classes and objects."""
    return all(differences(old, new))


def _change(name: str, old: str | None, new: str | None) -> str:
    if old == new:
        return f"{name}: {old:.{_LONGEST}} has other contents"
    return f"{name}: {old or '(absent)':.{_LONGEST}} -> {new or '(absent)':.{_LONGEST}}"


def _main() -> dict[str, object]:
    return attributes_of(sys.modules.get("__main__"))


def _is_own_definition(item: object) -> bool:
    is_definition = inspect.isfunction(item) or issubclass(type(item), type)
    return is_definition and getattr(item, "__module__", None) == "__main__"
