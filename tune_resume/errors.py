"""Everything that we refuse."""

from collections.abc import Iterable


class ResumeError(ValueError, RuntimeError):
    """One or more problems, each naming the thing, the cause and the next step.

    `Tuner.restore` and its `Tuner` refuse with either base, so code that was written for them catches this.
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
    """The path is not the folder of an experiment. `Tuner.restore` raises `FileNotFoundError` for that."""


class MissingRegistration(ResumeError):
    """A trial needs an env, a model or a class that is neither recorded nor available here."""


class DamagedRecord(ResumeError):
    """A file that a resume depends on is missing or is not what was written."""


class IncompatibleRecord(ResumeError):
    """The record needs another Python, another Ray or a newer tune_resume."""


class ExperimentInUse(ResumeError):
    """Another driver is running the experiment."""


class UnsupportedRay(ResumeError):
    """The installed Ray, or the way it is connected, lacks something that we need."""


class InvalidMetric(ResumeError):
    """A custom metric cannot be aggregated, and `metrics="raise"` is set."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests near matches, with a leading space, or nothing."""
    import difflib  # only now: every worker imports this module

    matches = difflib.get_close_matches(name, sorted(set(known)), n=3, cutoff=0.7)
    return f" Did you mean {' or '.join(map(repr, matches))}?" if matches else ""
