"""Start the policies of a new experiment from trained weights."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from tune_resume._rllib.warm.sources import configure

Config = TypeVar("Config")


def warm_start(config: Config, sources: Mapping[str, object], *, freeze: Iterable[str] = ()) -> Config:
    """Make policies start from trained weights, which are read now and stored with the new experiment.

    Call it last: it extends the callbacks and `policies_to_train` that `config` has at this moment.

    Args:
        config: An `AlgorithmConfig` or a dict.
        sources: By the id of a new policy: a path, a pair `(path, policy_id)`, or a dict of `load_policy`'s
            arguments. The path may also be a torch state dict or a Keras `.h5` file.
        freeze: The ids of policies that are not to be trained.

    Returns:
        A changed copy of `config`.

    Raises:
        ResumeError: With every unknown policy and unreadable source. Shapes are compared only at the build.
    """
    result: Config = configure(config, sources, [freeze] if isinstance(freeze, str) else list(freeze))
    return result
