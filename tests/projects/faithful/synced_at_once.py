"""Ten steps, with Tune's own files brought to storage after each."""

import os

from tune_resume import RegistryCallback

from counting import api, count, tuner
from driver import start

os.environ["TUNE_GLOBAL_CHECKPOINT_S"] = "0"
start()
sync = {"sync_config": api.SyncConfig(sync_period=0)}
tuner(count, {"x": 1, "steps": 10}, callbacks=[RegistryCallback()], run=sync).fit()
