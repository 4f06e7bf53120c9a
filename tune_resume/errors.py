"""The errors that tune_resume raises."""

from collections.abc import Iterable


class ResumeError(ValueError, RuntimeError):
    """The base class of every error here. Storage that is unreadable, read-only or full raises it too.

    One error lists all the problems that were found, and its class is that of the most serious. It is both
    a `ValueError` and a `RuntimeError`, so an `except` clause written for `Tuner.restore` catches it.

    Attributes:
        problems: A text for each problem, which names the thing, the cause and the next step.
    """

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        if len(self.problems) == 1:
            return self.problems[0]
        items = ("- " + problem.replace("\n", "\n  ") for problem in self.problems)
        return "\n".join([f"{len(self.problems)} problems:", *items])


class ExperimentNotFound(ResumeError, FileNotFoundError):
    """The path is not the folder of an experiment.

    It is a `FileNotFoundError`, as in `Tuner.restore`. To start anew when there is nothing to resume, catch
    only this error.
    """


class MissingRegistration(ResumeError):
    """A name, a class or a package that the code needs is neither recorded nor available here."""


class DamagedRecord(ResumeError):
    """A file that a resume needs is missing, altered or over its size limit."""


class IncompatibleRecord(ResumeError):
    """The record needs another minor release of Python or Ray, or a newer tune_resume."""


class ExperimentInUse(ResumeError):
    """Another driver is running the experiment."""


class UnsupportedRay(ResumeError):
    """The installed Ray lacks something that tune_resume needs, or is connected through Ray Client.

    A launch only warns of this, unless it is strict or goes through `resume_or_start`.
    """


class InvalidMetric(ResumeError):
    """A custom metric cannot be aggregated, and `metrics="raise"` is set."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests near matches, with a leading space. It is empty if there are none."""
    import difflib  # only now: every worker imports this module

    matches = difflib.get_close_matches(name, sorted(set(known)), n=3, cutoff=0.7)
    if not matches:
        return ""
    return f" Did you mean {' or '.join(map(repr, matches))}?"
