"""Runs the code in argv as a trial would be run, under the `Code` that the test has pickled."""

import os
import pickle
import sys
from pathlib import Path

from driver import LAB, answer

if __name__ == "__main__":
    del os.environ["PYTHONPATH"]  # the lab's, which has done its work
    code = pickle.loads((LAB / "code.pkl").read_bytes())
    sys.path += [str(LAB / "project")]
    with code.active():
        if not code.is_plain():
            code.pass_to_children()
        exec(sys.argv[1], {"os": os, "sys": sys, "Path": Path, "LAB": LAB, "answer": answer, "code": code})
