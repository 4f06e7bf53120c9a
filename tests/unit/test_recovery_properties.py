"""Whatever write is cut and whatever file is damaged, recovery gives a valid plan or a clear refusal."""

import dataclasses
import tempfile
import threading
from functools import partial
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tune_resume._experiment.reading import read_experiment
from tune_resume._experiment.summary import read_journal, summarize
from tune_resume._plan.plan import Choices, make_plan
from tune_resume._record import journal as journal_module
from tune_resume._record.attempt import Attempt
from tune_resume._record.events import Point, PointReached, ResultReported, StatusChanged
from tune_resume._record.folder import Folder
from tune_resume._record.journal import JournalWriter
from tune_resume._record.record import FORMAT, Record
from tune_resume.errors import DamagedRecord, IncompatibleRecord, ResumeError

seeded = settings(derandomize=True, deadline=None, max_examples=12, database=None)
EVENTS = st.lists(
    st.tuples(st.sampled_from(["step", "save", "save", "group", "end", "resume"]), st.integers(0, 2)),
    min_size=6,
    max_size=14,
)


@pytest.fixture(autouse=True)
def _small_packs(monkeypatch):
    monkeypatch.setattr(journal_module, "PACK_ENTRIES", 3)
    monkeypatch.setattr(journal_module, "SUMMARY_WAIT_FACTOR", 0)


class Disk(Folder):
    """Notes every write and deletion, so that any prefix of them can be laid out again."""

    log = None

    def __truediv__(self, name):
        return Disk(self.filesystem, self.path(name))

    def write(self, name, data):
        super().write(name, data)
        Disk.log.append((self.path(name), data))

    def delete(self, name):
        super().delete(name)
        Disk.log.append((self.path(name), None))

    def delete_tree(self):
        for name in self.sizes():
            self.delete(name)
        super().delete_tree()


class Driver:
    """Uses the record as a run does. `promises` says what must survive from each point of the log on."""

    may_write = True

    def __init__(self, root):
        Disk.log = self.log = []
        self.folder = Disk(Folder.at(root).filesystem, Folder.at(root).root)
        self.record, self.promises = Record.new(self.folder), []
        self.record.add(Attempt(parts={"trainable": self.record.blobs.add(b"a pickle")}))
        self.journal = self.new_journal()
        self.steps, self.saved, self.ended, self.serial = {}, {}, set(), 0

    def new_journal(self):
        return JournalWriter(self.record, 0, lambda: self.may_write, partial(summarize, self.record))

    def group(self, trial):
        """Three entries that share one write."""
        for is_last in (False, False, True):
            self.step(trial)
            self.may_write = is_last
            self.journal.commit(in_background=True)
            self.journal.wait()

    def play(self, events):
        for event, number in events:
            trial = f"t{number}"
            if event == "resume":
                self.resume()
            elif trial not in self.steps:
                self.steps[trial] = self.saved[trial] = 0
                self.point(trial)
            elif trial not in self.ended:
                getattr(self, event)(trial)
        self.journal.close()

    def step(self, trial):
        self.steps[trial] += 1
        values = {"training_iteration": self.steps[trial]}
        self.journal.add(ResultReported(trial, self.steps[trial] - 1, values, judged=True))

    def save(self, trial):
        self.step(trial)
        n = self.saved[trial] = self.steps[trial]
        path = f"{trial}/checkpoint_{n:06d}"
        self.folder.write(f"{path}/state", b"weights")
        self.point(trial, checkpoint=path, files={"state": 7}, index=n, rows=n, iteration=n)

    def end(self, trial):
        self.ended.add(trial)
        self.journal.add(StatusChanged(trial, "TERMINATED", "rule"))
        self.commit()

    def point(self, trial, **fields):
        self.serial += 1
        self.journal.add(
            PointReached(trial, trial, trial, int(trial[1]), Point(self.serial, "", "", **fields))
        )
        self.commit()

    def resume(self):
        self.journal.close()
        state = read_journal(self.record)
        self.record.add(Attempt(number=self.record.next_number(), first_entry=state.last_entry + 1))
        self.journal = self.new_journal()
        for event in make_plan(state, self.folder.sizes(), Choices()).rewinds():
            self.journal.add(event)
        self.steps.update({trial: n for trial, n in self.saved.items() if trial not in self.ended})
        self.commit()

    def commit(self):
        self.journal.commit()
        self.promises.append((len(self.log), dict(self.saved), set(self.ended)))


def plan_or_refusal(root):
    folder = Folder.at(root)
    try:
        found = read_experiment(folder)
    except ResumeError as error:
        assert root in str(error)
        return error
    plan = make_plan(found, folder.sizes(), Choices())
    assert len({trial.trial.id for trial in plan.trials}) == len(plan.trials)
    for trial in plan.trials:
        if trial.action == "resume":
            assert Path(root, trial.point.checkpoint, "state").stat().st_size == 7
            assert trial.point.checkpoint not in trial.set_aside
    return dataclasses.replace(plan, notes=(*found.notes, *plan.notes))


def cuts_of(data):
    """What a kill can leave of a write: nothing, half, some whole lines, or all. None is a deletion."""
    return [None] if data is None else [b"", data[: len(data) // 2], data[: data.find(b"\n") + 1], data]


def assert_keeps(plan, saved, ended):
    by_id = {trial.trial.id: trial for trial in plan.trials}
    for trial, iteration in saved.items():
        assert by_id[trial].point.iteration >= iteration
        assert by_id[trial].action == "finished" or trial not in ended
        assert [row.iteration for row in by_id[trial].trial.history][:iteration] == [*range(1, iteration + 1)]


@pytest.mark.lengthy
@seeded
@given(EVENTS)
def test_a_kill_at_any_write_loses_nothing_that_was_committed(events):
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as root:
        driver = Driver(first)
        driver.play(events)
        for done, (path, data) in enumerate(driver.log):
            file = Path(root, Path(path).relative_to(driver.folder.root))
            file.parent.mkdir(parents=True, exist_ok=True)
            for content in cuts_of(data):
                file.unlink() if content is None else file.write_bytes(content)
                outcome, promised = plan_or_refusal(root), [p for p in driver.promises if p[0] <= done]
                if isinstance(outcome, ResumeError):
                    assert not promised and "Launch it again" in str(outcome)
                else:
                    assert not outcome.notes
                    assert_keeps(outcome, *(promised[-1][1:] if promised else ({}, set())))


@pytest.mark.lengthy
@seeded
@given(EVENTS, st.integers(0, 10**6))
def test_damage_to_any_file_gives_a_valid_plan_or_a_refusal(events, where):
    with tempfile.TemporaryDirectory() as root:
        driver = Driver(root)
        driver.play(events)
        journal_files = sorted(Path(driver.record.journal.root).rglob("*.pack"))
        for file in [path for path in Path(root).rglob("*") if path.is_file()]:
            whole = file.read_bytes()
            at = where % len(whole)
            for content in (
                None,
                b"",
                whole[:at],
                whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :],
                b"[]",
            ):
                file.unlink() if content is None else file.write_bytes(content)
                outcome = plan_or_refusal(root)
                if isinstance(outcome, ResumeError):
                    assert isinstance(outcome, DamagedRecord | IncompatibleRecord) or not journal_files
                elif not outcome.notes and file not in journal_files[-1:] and file.name != "state":
                    assert_keeps(outcome, driver.saved, driver.ended)  # a loss is never silent
                file.write_bytes(whole)


def test_a_failed_write_warns_once_and_is_retried(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(journal_module, "RETRY_AFTER_S", 0)
    driver = Driver(tmp_path)
    obstacle = Path(driver.record.journal.root)
    obstacle.touch()  # a file where the folder belongs
    driver.steps["t0"] = 0
    driver.point("t0")
    driver.save("t0")
    assert driver.journal.is_behind
    assert caplog.text.count("Training goes on") == 1

    obstacle.unlink()
    driver.journal.close()

    assert_keeps(plan_or_refusal(str(tmp_path)), {"t0": 1}, set())


def test_the_journal_is_packed(tmp_path):
    driver = Driver(tmp_path)
    driver.play([("save", 0)] * 30)
    assert len(driver.record.journal.names()) == 10
    assert_keeps(plan_or_refusal(str(tmp_path)), {"t0": 29}, set())


def test_what_a_displaced_driver_writes_too_late_is_ignored(tmp_path):
    driver = Driver(tmp_path)
    driver.play([("save", 0)] * 3)
    zombie = JournalWriter(
        dataclasses.replace(driver.record, attempts=[Attempt(first_entry=5)]), 0, lambda: True
    )
    driver.resume()
    zombie.add(StatusChanged("t0", "ERROR"))
    zombie.commit()
    assert plan_or_refusal(str(tmp_path)).trials[0].action == "resume"


def test_a_slow_write_holds_up_no_commit_and_those_that_wait_share_the_next(tmp_path, monkeypatch):
    driver, has_begun, may_end, write = Driver(tmp_path), threading.Event(), threading.Event(), Disk.write
    monkeypatch.setattr(Disk, "write", lambda *args: (has_begun.set(), may_end.wait(), write(*args)))
    for _ in range(4):
        driver.journal.commit(in_background=True)
        has_begun.wait()
    assert driver.journal.is_worth_waiting_for(1) and not driver.journal.has_stored(1)

    may_end.set()
    driver.journal.wait()

    assert driver.journal.has_stored(4)
    driver.journal.close()
    written = [path[-23:] for path, data in driver.log if data and path.endswith(".log")]
    assert written == ["000000001-000000001.log", "000000002-000000004.log"]


def test_a_kill_while_an_older_format_is_raised_leaves_a_record_that_opens(tmp_path):
    driver = Driver(tmp_path)
    driver.play([("save", 0)] * 3)
    manifest, begun = tmp_path / "tune_resume/manifest.json", len(driver.log)
    manifest.write_text('{"format": 1}')
    driver.record.add(Attempt(2, first_entry=4))
    assert manifest.read_text() == f'{{"format": {FORMAT}}}'

    manifest.write_text('{"format": 1}')
    for path, data in driver.log[begun:]:
        for content in cuts_of(data):
            Path(path).unlink() if content is None else Path(path).write_bytes(content)
            assert_keeps(plan_or_refusal(str(tmp_path)), {"t0": 2}, set())


def test_a_record_from_a_newer_format_is_refused(tmp_path):
    Driver(tmp_path)
    (tmp_path / "tune_resume/manifest.json").write_text(f'{{"format": {FORMAT + 1}}}')
    with pytest.raises(IncompatibleRecord, match="upgrade tune_resume"):
        read_experiment(Folder.at(tmp_path))
