"""Sets two variables, and tells which ones count as set by the script."""

import os

from tune_resume._environment.variables import set_by_script

from driver import answer

os.environ.update(NEW="1", CHANGED="2")
answer(set_by_script())
