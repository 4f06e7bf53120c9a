"""A trial that tells which version of the project it runs, and which its child process does."""

import subprocess
import sys

import toy.model

from driver import answer

child = subprocess.check_output(
    [sys.executable, "-c", "import toy.model; print(toy.model.version())"], text=True
)
answer([toy.model.version(), child.strip()])
