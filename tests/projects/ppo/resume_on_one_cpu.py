"""Resumes on one CPU, which works only without the env runner."""

from tune_resume import safe_restore

from driver import EXP, answer, refusal, start

start(num_cpus=1)
refused = [refusal(safe_restore(EXP).fit), refusal(safe_restore, EXP, config={"optimizer": {"eps": 1.0}})]
smaller = {"num_env_runners": 0, "num_gpus": 0, "env_config": {"data": "new place"}}
safe_restore(EXP, config=smaller).fit()
answer(refused)
