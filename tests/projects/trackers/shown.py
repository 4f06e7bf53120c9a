"""Resume, and answer with what the Tuner shows."""

from tune_resume import safe_restore

from driver import EXP, answer, refusal, start

edited = safe_restore(EXP)
edited.run_config.stop = {"training_iteration": 99}
tuner = safe_restore(EXP)
early = tuner.run_config.callbacks[1]
start()
refused = refusal(edited.fit)
tuner.fit()
run, search = tuner.run_config, tuner.tune_config
answer(
    {
        "refused": refused,
        "events": {trial.config["x"]: events for trial, events in early.events.items()},
        "is_same": early is run.callbacks[1],
        "run": [run.name, run.storage_path, run.stop, run.checkpoint_config.checkpoint_frequency],
        "callbacks": [type(callback).__name__ for callback in run.callbacks],
        "search": [search.metric, search.num_samples, search.max_concurrent_trials],
        "learned": sorted(trial.value for trial in search.search_alg._ot_study.trials),
    }
)
