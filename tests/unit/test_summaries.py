"""A summary is only a cache: with it, without it or with a damaged one, a reader knows the same."""

import dataclasses
import json
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.synthetic import ended, failed, point, row, run, write
from tune_resume import DamagedRecord
from tune_resume._experiment.reading import read_experiment
from tune_resume._experiment.rows import Row
from tune_resume._experiment.summary import read_journal, summarize
from tune_resume._experiment.trial import TrialState
from tune_resume._record.folder import Folder
from tune_resume._record.record import Record

KINDS = ["row"] * 4 + [
    "save",
    "done",
    "from log",
    "gap",
    "fail",
    "rewind",
    "realign",
    "repeat",
    "cut",
    "note",
]
ATTEMPTS = st.lists(
    st.tuples(
        st.sampled_from(["", "", "", "back", "baseline"]),
        st.lists(st.tuples(st.sampled_from(KINDS), st.sampled_from("ab"), st.integers(0, 5)), max_size=8),
        st.booleans(),
    ),
    min_size=1,
    max_size=5,
)


def record_of(root):
    return Record.read(Folder.at(root))


def summarize_all(root):
    record = record_of(root)
    summarize(record, read_journal(record).last_entry)


def known(value):
    """Everything about an experiment, as plain data."""
    if isinstance(value, Row | TrialState):
        fields = dataclasses.fields(Row if isinstance(value, Row) else TrialState)
        return {f.name: known(getattr(value, f.name)) for f in fields if f.name != "cached_status"}
    if isinstance(value, Mapping):
        return {key: known(item) for key, item in value.items() if key not in ("record", "unsummarized")}
    return list(map(known, value)) if isinstance(value, list) else value


def facts_of(kind, trial, number, steps):
    steps[trial] += 2 if kind == "gap" else kind in ("row", "save", "done", "from log")
    step = steps[trial]
    has_own = step == 1 or number == 0
    result = row(trial, step, loss=number, done=kind == "done", config={"at": step} if has_own else None)
    result |= {"same_config": not has_own, "logs": {"result.json": [step, 7]}, "tally": "t" * number}
    if kind in ("rewind", "realign"):
        steps[trial] = step = min(number, step)
    return {
        "row": [result],
        "save": [
            result,
            point(trial, step=step, files={"w": 1}) | {"checksums": {"w": number}, "exact": "e"},
        ],
        "done": [result, ended(trial), {"type": "logs", "trial": trial, "sizes": {"result.json": step}}],
        "from log": [result | {"from_log": True}],
        "gap": [result | {"same_config": False}],
        "fail": failed(trial, "boom"),
        "rewind": [{"type": "rewind", "trial": trial, "point": point(trial, step=step)["point"]}],
        "realign": [{"type": "realign", "trial": trial, "rows": step}],
        "repeat": [{"type": "repeat", "trial": trial, "steps": number, "iteration": step}],
        "cut": [{"type": "cut", "trial": trial, "rows": number, "sizes": {"progress.csv": number}}],
        "note": [{"type": "note", "text": "hm"}, {"type": "snapshot", "name": "n", "digest": str(number)}],
    }[kind]


@pytest.mark.lengthy
@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(ATTEMPTS)
def test_a_summary_and_the_entries_after_it_add_up_to_what_the_whole_journal_does(attempts):
    with tempfile.TemporaryDirectory() as root, tempfile.TemporaryDirectory() as bare:
        write(root, [point("a"), point("b")])
        summarize_all(root)
        steps = {"a": 0, "b": 0}
        for start, kinds, is_summarized in attempts:
            attempt = {"rewind": {"trial": "a", "serial": 0, "seed": "s"}} if start == "back" else {}
            if start == "baseline":
                blobs, steps = record_of(root).blobs, {"a": 1, "b": 0}
                facts = [point("a"), point("b"), row("a", 1, config={"from": "baseline"})]
                attempt = {"baseline": blobs.add(json.dumps(facts).encode())}
                blobs.save()
            write(root, [fact for kind in kinds for fact in facts_of(*kind, steps)], **attempt)
            if is_summarized:
                summarize_all(root)
        shutil.copytree(root, bare, ignore=shutil.ignore_patterns("summaries"), dirs_exist_ok=True)
        quick, slow = read_journal(record_of(root)), read_journal(record_of(bare))

        assert quick.unsummarized < slow.unsummarized
        assert known(vars(quick)) == known(vars(slow))


@pytest.fixture
def long_run(tmp_path):
    """A summarized trial of 30 attempts, whose last checkpoint is at its last result."""
    write(tmp_path, [point("a")], metric="loss")
    for step in range(1, 30):
        write(tmp_path, [row("a", step, loss=1 / step), point("a", step=step)], metric="loss")
    summarize_all(tmp_path)
    return tmp_path


def packs(root):
    return sorted(root.glob("tune_resume/*/journal/*.pack"))


def test_status_reads_no_entry_that_the_summary_covers(long_run, monkeypatch):
    read, real = [], Folder.read
    monkeypatch.setattr(Folder, "read", lambda *args: read.append(args[1]) or real(*args))

    [trial] = json.loads(run("status", long_run, "--json"))["trials"]

    assert (trial["iteration"], trial["trend"][0], trial["metric"]) == (29, 1, 1 / 29)
    assert [name for name in read if name.endswith(".pack")] == []


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:40] + data[41:]]
)
def test_a_damaged_summary_is_passed_over_and_written_anew(long_run, damage):
    [file] = long_run.glob("tune_resume/*/summaries/*")
    before, whole = run("status", long_run, "--json"), file.read_bytes()
    file.write_bytes(damage(whole))

    assert run("status", long_run, "--json") == before
    summarize_all(long_run)
    assert file.read_bytes() == whole


def test_a_summary_does_not_hide_a_lost_file_and_the_loss_ends_when_it_is_back(long_run):
    lost = packs(long_run)[5]
    data = lost.read_bytes()
    lost.unlink()
    assert "1 entries of the journal" in run("status", long_run)
    summarize_all(long_run)
    assert "1 entries of the journal" in run("status", long_run)
    lost.write_bytes(data)
    assert "entries of the journal" not in run("status", long_run)


def test_damage_behind_a_summary_is_found_before_a_resume_or_named_when_its_row_is_used(long_run):
    packs(long_run)[5].write_bytes(bytes(packs(long_run)[5].stat().st_size))

    assert read_experiment(Folder.at(long_run)).lost_entries == 1
    with pytest.raises(DamagedRecord, match=r"Entry 6 of the journal .* delete the cache .*summaries"):
        read_experiment(Folder.at(long_run), verify=False).trials["a"].rows[4].values  # noqa: B018


def test_the_summary_of_a_driver_that_was_displaced_is_ignored(tmp_path):
    write(tmp_path, [point("a")])
    write(tmp_path, [row("a", 1, loss=1)])
    summarize_all(tmp_path)
    third = json.loads(
        (attempts := tmp_path / "tune_resume/experiment-1/attempts").joinpath("000002.json").read_text()
    )
    Path(attempts, "000003.json").write_text(json.dumps(third | {"number": 3}))  # it saw only the first entry

    assert read_journal(record_of(tmp_path)).trials["a"].rows == {}
