"""Runs the cells of the notebook in argv in a Jupyter kernel."""

import os
import sys
from pathlib import Path

from jupyter_client.manager import KernelManager

kernel = KernelManager(transport="ipc", ip=os.environ["HOME"] + "/kernel")
kernel.start_kernel()
client = kernel.client()
client.start_channels()
client.wait_for_ready()
for cell in Path(sys.argv[1]).read_text().split("\n# %%\n"):
    client.execute_interactive(cell)
