"""Find a broken env, model or config in seconds, and rehearse a resume before a long run."""

from dataclasses import dataclass

from tune_resume.errors import ResumeError


@dataclass(frozen=True)
class Report:
    """What `check` found. Print it to get one line for each finding.

    Attributes:
        passed: A sentence for each check that passed.
        skipped: A sentence for each thing that was not checked.
        exact: Whether the rehearsed resume repeated its steps exactly. It is None if no step was compared,
            and `skipped` then says why.
        difference: The first metric that differs with its two values, and the names of the others.
        not_carried: A sentence for each part of the trial's state that its checkpoints leave out.
    """

    passed: tuple[str, ...]
    skipped: tuple[str, ...] = ()
    exact: bool | None = None
    difference: str | None = None
    not_carried: tuple[str, ...] = ()

    def __str__(self) -> str:
        lines = [f"ok: {line}" for line in self.passed]
        if self.difference:
            lines.append(f"not exact: {self.difference}")
        lines += [f"not carried: {line}" for line in self.not_carried]
        lines += [f"not checked: {line}" for line in self.skipped]
        return "\n".join(lines)


def check(trainable: object, param_space: object = None, *, resume: bool = False) -> Report:
    """Find a broken env, model or config in seconds, in this process and without a cluster.

    Every name must resolve, and everything must pickle. For RLlib, the env is also built, reset and
    stepped, and the model runs a forward pass. Your registrations and random generators stay as they were.

    Example:
        ```python
        print(check("PPO", config, resume=True))
        ```

    Args:
        trainable: A function, a `Trainable` class, a Ray Train `Trainer` or a registered name such as "PPO".
        param_space: A dict or an `AlgorithmConfig`. Each option of a `grid_search` or a `choice` is tried
            at least once, and up to eight combinations of env and model are built.
        resume: Also rehearse a resume. One sample trains for four iterations in a temporary folder, and the
            last two run again from a checkpoint and are compared. If Ray is not running, it is started and
            shut down. The rehearsal is skipped for a `Trainer`, and on a cluster of several nodes.

    Returns:
        A `Report` to print. A resume that is not exact is reported there, and is no error.

    Raises:
        ResumeError: If any check fails, or the rehearsal's trial does. The error lists every problem.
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
    passed = tuple(dict.fromkeys(findings.passed))
    skipped = tuple(dict.fromkeys(findings.skipped))
    if not resume:
        return Report(passed, skipped)

    from tune_resume._resume.rehearsal import rehearse
    from tune_resume.callback import RegistryCallback

    rehearsal = rehearse(trainable, findings.sample, RegistryCallback)
    return Report(
        passed + rehearsal.passed,
        skipped + rehearsal.skipped,
        rehearsal.exact,
        rehearsal.difference,
        rehearsal.not_carried,
    )
