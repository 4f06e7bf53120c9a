"""Sets two variables, and tells which ones count as set by the script."""

import os

from tune_resume._code.environment import set_by_script

from driver import answer

os.environ.update(NEW="1", CHANGED="2")
answer(set_by_script())
