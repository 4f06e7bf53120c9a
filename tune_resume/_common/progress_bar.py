"""Shows a progress bar for a long copy. `rich` is imported only when a bar is shown."""

import contextlib
import sys
from collections.abc import Callable, Iterator

_PROGRESS_FROM = 16 << 20


@contextlib.contextmanager
def progress_bar(label: str, size: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that counts bytes. They are shown on a terminal, if `size` is large."""
    if size < _PROGRESS_FROM or not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich import progress
    from rich.console import Console

    title = progress.TextColumn("{task.description}", markup=False)
    columns = title, progress.BarColumn(), progress.DownloadColumn()
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=size)
        yield lambda amount: bar.advance(task, amount)
