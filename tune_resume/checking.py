"""Find a broken env, model or config in seconds, without a cluster."""

from dataclasses import dataclass

from tune_resume.errors import ResumeError


@dataclass(frozen=True)
class Report:
    """What `check` tried, and what it could not."""

    passed: tuple[str, ...]
    skipped: tuple[str, ...] = ()

    def __str__(self) -> str:
        lines = [f"ok: {line}" for line in self.passed] + [f"not checked: {line}" for line in self.skipped]
        return "\n".join(lines)


def check(trainable: object, param_space: object = None) -> Report:
    """Try out what would be given to `Tuner`, in this process, and start no cluster.

    Every name must resolve and everything must pickle. For RLlib, the env is also built, reset and
    stepped, and the model runs a forward pass.

    Args:
        trainable: A function, a `Trainable` class or a registered name such as "PPO".
        param_space: A dict or an `AlgorithmConfig`, which may hold search spaces.

    Returns:
        A `Report` to print.

    Raises:
        ResumeError: With every problem that was found.
    """
    from tune_resume._rllib.check import examine  # only now, because it imports Ray

    if not (param_space is None or isinstance(param_space, dict) or hasattr(param_space, "to_dict")):
        kind = type(param_space).__name__
        raise ResumeError(f"param_space is a {kind}. Give a dict or an AlgorithmConfig.")
    findings = examine(trainable, {} if param_space is None else param_space)
    if findings.problems:
        raise ResumeError(*dict.fromkeys(findings.problems))
    return Report(tuple(dict.fromkeys(findings.passed)), tuple(dict.fromkeys(findings.skipped)))
