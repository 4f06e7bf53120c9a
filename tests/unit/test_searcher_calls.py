"""Optuna's searcher comes back exactly from a whole pickle and the calls since. No Ray is started."""

from types import SimpleNamespace

import pytest
from ray import tune
from ray.tune.search import ConcurrencyLimiter, SearchGenerator

from tests.synthetic import write
from tune_resume._experiment.summary import read_journal
from tune_resume._ray import search
from tune_resume._record.attempt import Attempt
from tune_resume._record.events import SearcherSaved, SnapshotSaved
from tune_resume._record.folder import Folder
from tune_resume._record.journal import JournalWriter
from tune_resume._record.record import Record
from tune_resume._search import searcher_calls
from tune_resume._search.state import SearchState

optuna = pytest.importorskip("optuna")
SPACE = {"x": tune.uniform(0, 1), "net": {"act": tune.choice(["relu", "tanh"])}}


def new_search(space=SPACE, **options):
    from ray.tune.search.optuna import OptunaSearch

    return SearchGenerator(ConcurrencyLimiter(OptunaSearch(space, "loss", "min", **options), 3))


def state_of(search_alg, record):
    tunes = SimpleNamespace(scheduler_alg=tune.schedulers.FIFOScheduler())
    own = {"wrap_scheduler": lambda tap: None, "for_scheduler": lambda: None}
    return SearchState(SimpleNamespace(search_alg=search_alg, tunes=tunes, **own), record)


def study_of(search_alg):
    trials = search_alg.searcher.searcher._ot_study.trials
    return [(trial.params, trial.state, trial.value, trial.intermediate_values) for trial in trials]


@pytest.mark.parametrize("count", [24, 27])
def test_an_unseeded_search_goes_on_as_it_would_have(tmp_path, monkeypatch, caplog, count):
    monkeypatch.setattr(searcher_calls, "TRIALS_PER_SUGGESTION", 3)
    record = Record.read(Folder.at(write(tmp_path, [])))
    record.add(Attempt(2, first_entry=2))
    live, journal, wholes = new_search(), JournalWriter(record, 0, lambda: True), 0
    state = state_of(live, record)
    for number in range(count):
        if number > 1:
            result = {"loss": number % 5, "training_iteration": 1, "unread": bytes(10_000)}
            live.on_trial_result(str(number - 2), result)
            live.on_trial_complete(
                str(number - 2), None if number % 4 == 0 else result, error=number % 8 == 0
            )
        suggested, live._counter = live.searcher.suggest(str(number)), number + 1
        state.note_suggestion(
            SimpleNamespace(
                trial_id=str(number),
                evaluated_params={"x": suggested["x"]} | {"net/act": suggested["net"]["act"]},
            )
        )
        if whole := state.whole_searcher():
            journal.add_snapshot(SearcherSaved, whole)
            wholes += 1
        journal.add_snapshot(SnapshotSaved, last := state.snapshot())
        journal.commit()
    journal.close()
    resumed = new_search()

    state_of(resumed, record).restore(read_journal(record), {}, [], False)

    assert 1 < wholes < count / 3 and len(last) < 10_000 and not whole
    assert study_of(resumed) == study_of(live) and "does not repeat" not in caplog.text
    assert resumed.searcher.searcher.suggest("next") == live.searcher.searcher.suggest("next")


def test_a_searcher_that_does_not_repeat_itself_is_named(caplog):
    searcher_calls.make_again(new_search().searcher, [("suggest", "a", {"x": 2.0})])
    assert "does not repeat 1 of its last suggestions" in caplog.text


def test_searchers_whose_draws_may_depend_on_more_are_always_pickled_whole():
    class Own(optuna.samplers.TPESampler):
        pass

    assert search.keys_read_by_optuna(new_search()) == ["training_iteration", "loss"]
    assert search.keys_read_by_optuna(new_search(sampler=Own())) == []
    assert search.keys_read_by_optuna(new_search(lambda trial: {})) == []
