"""Read an experiment, bring its code back and plan its resume. This refuses, and never writes."""

from __future__ import annotations

import contextlib
import dataclasses
import json
from typing import Any

from ray.tune.experiment import Experiment
from ray.tune.schedulers import FIFOScheduler

from tune_resume._code import environment
from tune_resume._pickles.store import PickleStore
from tune_resume._plan.catch_up import catch_up
from tune_resume._plan.inspection import Inspection, ReadingInspection
from tune_resume._plan.plan import make_plan
from tune_resume._plan.reading import survey
from tune_resume._record.attempt import Attempt
from tune_resume._record.record import Record
from tune_resume._resume import checks
from tune_resume._resume.code import CurrentCode, RecordedCode
from tune_resume._resume.course import OWN_PARTS, change_course
from tune_resume._resume.request import Request
from tune_resume._resume.takeover import take_over
from tune_resume._run.session import worth_recording
from tune_resume._run.surroundings import ResumedContext
from tune_resume._worker.registrations import Registrations, undone_afterwards
from tune_resume.callback import RegistryCallback
from tune_resume.errors import ResumeError


class Preparation:
    """The code and the registrations are in force until `exits` closes. A dry one needs no cluster."""

    def __init__(self, request: Request, exits: contextlib.ExitStack, dry: bool) -> None:
        self.request, self._dry = request, dry
        self.found = found = survey(request.experiment)
        self.state, self.notes = found.state, list(found.notes)
        self.record = found.record or Record.new(request.experiment)
        self.last = self.record.latest if found.record else Attempt(options=RegistryCallback().options)
        self.parts = PickleStore(self.record.blobs, dict(self.last.parts), dict(self.last.unrecorded))
        self._by_hand = request.registry._registrations if request.registry else Registrations()
        self._in_process = Registrations.capture()

        given = self._given()
        self.notes += checks.check_machine(self.record) if found.record else []
        self.notes += checks.check_given(found, given, request.passed)
        self.code = self._choose_code(given)
        # Pickled while the caller's modules are still imported, these refer to the recorded ones afterwards.
        for name, value in given.items():
            self.parts.put(name, value)
        self.context = ResumedContext(self.last)
        self.notes += [] if dry else self.context.notes()
        exits.enter_context(environment.applied(self.context.for_driver()))
        exits.enter_context(undone_afterwards())
        exits.enter_context(self.code.active())
        self.arguments = self._load_arguments(given)
        self.baseline = self._take_over()
        self.registrations = self._register(given)

        files = request.experiment.sizes()
        self.caught_up = catch_up(self.state, request.experiment, files, self.last)
        self.course = change_course(request.changes, found, self.parts, self.arguments)
        choices = dataclasses.replace(request.choices, reopen=set(self.course.reopens))
        # Checkpoints can be large, so they are read only for the plan that is carried out.
        inspection = Inspection() if dry else ReadingInspection(request.experiment, self.state.checksums)
        self.plan = make_plan(self.state, files, choices, inspection)
        self.notes += [f"Changed {change}" for change in self.course.log]
        self.notes += [*self.parts.warnings, *self.caught_up.notes, *self.plan.notes]
        configs = checks.configs_to_run(found, self.plan, self.course, self.arguments, self.parts.blobs)
        self.notes += checks.check_names(found, self.arguments["trainable"], configs)
        self.needs = checks.resource_needs(self.arguments, configs)

    def _given(self) -> dict[str, Any]:
        changes = {name: value for name, value in self.request.changes.given().items() if name in OWN_PARTS}
        spare = {name: value for name, value in self.request.spare.items() if name in self.last.unrecorded}
        return spare | self.request.passed | changes

    def _choose_code(self, given: dict[str, Any]) -> RecordedCode | CurrentCode:
        if not self.found.record or self.request.code == "current":
            return CurrentCode(self.last, self.parts.blobs)
        entries = (self._in_process | self._by_hand).entries
        has_new_names = any(name not in self.last.names.get(category, ()) for category, name in entries)
        code = RecordedCode(self.last, self.parts.blobs, brings_new_code=has_new_names or bool(given))
        passed = {name: value for name, value in given.items() if name in ("trainable", "param_space")}
        code.refuse_changed(passed | {"registry": self._by_hand})
        return code

    def _load_arguments(self, given: dict[str, Any]) -> dict[str, Any]:
        # The caller may look at its callbacks and stoppers afterwards, so those are never copies.
        kept = (*self.parts.unrecorded, *OWN_PARTS) if self.code.replaces_imports else given
        arguments = {name: value for name, value in given.items() if name in kept}
        errors = []
        for name in sorted(self.parts.digests.keys() - {"registry", *arguments}):
            try:
                arguments[name] = self.parts.get(name, dry=self._dry)
            except ResumeError as error:
                errors.append(error)
        if errors:
            raise type(errors[0])(*(problem for error in errors for problem in error.problems))
        if "scheduler" in self.last.unrecorded:
            arguments.setdefault("scheduler", FIFOScheduler())
        return arguments

    def _take_over(self) -> str:
        """The hash of the baseline, if the trials come from Tune's state."""
        if not self.found.ray_state:
            return ""
        if self.request.registry:
            self.request.registry._apply_here()
        baseline = take_over(self.found, self.found.ray_state, self.parts, self.arguments, self.notes)
        self.state.rebase(baseline, self.record.next_number())
        return self.record.blobs.add(json.dumps(baseline).encode())

    def _register(self, given: dict[str, Any]) -> Registrations:
        recorded, trainable = self.parts.registrations(dry=self._dry), self.arguments["trainable"]
        if self.request.registry:
            self.request.registry._apply_here()
        combined = self.code.combine(recorded, self._in_process) | self._by_hand
        if self.found.record:
            reused = {name: value for name, value in self.arguments.items() if name not in (*given, "tuner")}
            again = (Registrations.capture() | self._by_hand).entries
            entries = ((key, data) for key, data in recorded.entries.items() if key not in again)
            self.notes += self.code.notes(
                reused | {f"the {key[0]} {key[1]!r}": data for key, data in entries}
            )
        registrations = worth_recording(combined, trainable, Experiment.get_trainable_name(trainable))
        registrations.apply()
        return registrations
