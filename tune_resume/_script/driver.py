"""The driver's process, which runs the script as `python` would."""

import ctypes
import functools
import importlib.machinery
import logging
import os
import pkgutil
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from tune_resume._run import command
from tune_resume._script import internals
from tune_resume._script.exchange import Exchange, Request
from tune_resume._script.signals import note_signals
from tune_resume._script.watcher import Watcher
from tune_resume.errors import ResumeError

if TYPE_CHECKING:
    from tune_resume._script.calls import Calls

logger = logging.getLogger(__name__)

_PR_SET_PDEATHSIG = 1


def main() -> None:
    """Run the script. The arguments are the folder of the `Exchange` and the id of the command's process."""
    exchange = Exchange(Path(sys.argv[1]))
    _end_with(int(sys.argv[2]))
    note_signals(exchange.signals)
    command.current = watcher = Watcher(exchange)
    directory = os.getcwd()

    @functools.cache
    def calls() -> "Calls":
        from tune_resume._script.calls import Calls  # only now: the script may set Ray's variables first

        return Calls(watcher, directory)

    internals.wrap_tune_run(lambda *args, **options: calls().run(*args, **options))
    internals.watch_rays_processes(watcher.give_up)

    code = _exit_code_of(watcher.request)
    watcher.note(has_ended=True)
    if watcher.stopped_by:
        logger.info("Stopped. The same command goes on from here.")
        code = code or 128 + watcher.stopped_by
    is_finished = not code and not watcher.state.running
    if is_finished and calls.cache_info().currsize:
        calls().forget_run()
    raise SystemExit(code)


def _end_with(parent: int) -> None:
    """Have a `kill -9` of the command end the script, as it would under `python`."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            raise SystemExit(1)


def _exit_code_of(request: Request) -> str | int | None:
    """Run the script, and print an exception as Python would, without our frames."""
    try:
        _run_as_main(request)
    except SystemExit as exit_request:
        return exit_request.code
    except ResumeError as refusal:
        logger.error("%s", refusal)
        return 1
    except BaseException as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__package__") == __package__:
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    return None


def _run_as_main(request: Request) -> None:
    interpreter = sys.orig_argv[: -len(sys.argv) - 1]
    adds_path = not getattr(sys.flags, "safe_path", False)
    if request.is_module:
        sys.orig_argv = [*interpreter, "-m", request.program, *request.arguments]
        sys.argv = ["-m", *request.arguments]
        if adds_path:
            sys.path.insert(0, os.getcwd())
        internals.run_module(request.program, sets_argv=True)
        return

    sys.argv = [request.program, *request.arguments]
    sys.orig_argv = [*interpreter, *sys.argv]
    file = os.path.join(os.getcwd(), request.program)
    if pkgutil.get_importer(file):  # a folder or an archive with a __main__.py
        sys.path.insert(0, file)
        internals.run_module("__main__", sets_argv=False)
        return

    if adds_path:
        sys.path.insert(0, os.path.dirname(os.path.realpath(file)))
    loader = importlib.machinery.SourceFileLoader("__main__", file)
    variables = vars(sys.modules["__main__"])
    variables.update(__file__=file, __cached__=None, __loader__=loader)
    exec(compile(loader.get_data(file), file, "exec", dont_inherit=True), variables)
