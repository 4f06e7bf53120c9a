"""In an edited project, adds a trial with the recorded code, one with the current, and one without any."""

import shutil
import sys

from ray import tune
from ray.tune.registry import ENV_CREATOR, _global_registry

from tune_resume import safe_restore

from driver import EXP, answer, refusal, start

sys.path.insert(0, "src")
from app import later, train


def one_more(total, **options):
    return safe_restore(EXP, num_samples=total, **options).fit()[-1].metrics["inner"]


start()
tune.register_env("named", lambda config: "again")
out = [refusal(safe_restore, EXP, tune.with_parameters(train.probe, numbers=[]))]
out.append(one_more(2))
out.append([sys.modules["app.later"] is later, _global_registry.get(ENV_CREATOR, "named")({})])
out.append(one_more(3, code="current"))
shutil.rmtree("src")
out.append(one_more(4))
answer(out)
