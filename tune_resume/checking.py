"""Find a broken env, model or config in seconds, and rehearse a resume before a long run."""

from dataclasses import dataclass

from tune_resume.errors import ResumeError


@dataclass(frozen=True)
class Report:
    """What `check` tried, and what it could not.

    Attributes:
        passed: A sentence for each check that passed.
        skipped: A sentence for each thing that was not checked.
        exact: Whether the rehearsed resume repeated its steps exactly. None if no step was compared.
        difference: The first difference, the other metrics that differ, and how many do not.
        not_carried: A sentence for each part of the trial's state that its checkpoints leave out.
    """

    passed: tuple[str, ...]
    skipped: tuple[str, ...] = ()
    exact: bool | None = None
    difference: str | None = None
    not_carried: tuple[str, ...] = ()

    def __str__(self) -> str:
        lines = [f"ok: {line}" for line in self.passed]
        lines += [f"not exact: {self.difference}"] if self.difference else []
        lines += [f"not carried: {line}" for line in self.not_carried]
        return "\n".join([*lines, *(f"not checked: {line}" for line in self.skipped)])


def check(trainable: object, param_space: object = None, *, resume: bool = False) -> Report:
    """Try out what would be given to `Tuner`, in this process. Only `resume` needs a cluster.

    Every name must resolve and everything must pickle. For RLlib, the env is also built, reset and
    stepped, and the model runs a forward pass.

    Args:
        trainable: A function, a `Trainable` class or a registered name such as "PPO".
        param_space: A dict or an `AlgorithmConfig`, which may hold search spaces.
        resume: Also train one sample briefly in a temporary folder, resume it from an earlier checkpoint,
            and compare the steps that run again. If Ray is not running, it is started and shut down.

    Returns:
        A `Report` to print. A resume that is not exact is reported there, and is no error.

    Raises:
        ResumeError: With every problem that was found, or if the rehearsal's trial fails.
    """
    from tune_resume._rllib.check import examine  # only now, because it imports Ray

    if not (param_space is None or isinstance(param_space, dict) or hasattr(param_space, "to_dict")):
        kind = type(param_space).__name__
        raise ResumeError(f"param_space is a {kind}. Give a dict or an AlgorithmConfig.")
    if resume not in (True, False):
        raise ResumeError(f"resume={resume!r} is neither True nor False. Pass one of those.")
    findings = examine(trainable, {} if param_space is None else param_space)
    if findings.problems:
        raise ResumeError(*dict.fromkeys(findings.problems))
    passed, skipped = tuple(dict.fromkeys(findings.passed)), tuple(dict.fromkeys(findings.skipped))
    if not resume:
        return Report(passed, skipped)

    from tune_resume._resume.rehearsal import rehearse
    from tune_resume.callback import RegistryCallback

    found = rehearse(trainable, findings.sample, RegistryCallback)
    return Report(
        passed + found.passed, skipped + found.skipped, found.exact, found.difference, found.not_carried
    )
