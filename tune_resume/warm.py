"""Start the policies of a new experiment from trained weights."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from tune_resume._rllib.warm.sources import configure

Config = TypeVar("Config")


def warm_start(config: Config, sources: Mapping[str, object], *, freeze: Iterable[str] = ()) -> Config:
    """Make the policies of a new experiment start from trained weights.

    The weights are read now, without the source's code. `RegistryCallback` stores them with the new
    experiment, so you may then delete the source. They are in place before the first sample and before your
    own `on_algorithm_init`. The optimizer starts afresh. The statistics of a `MeanStdFilter` come along from
    a checkpoint and keep adapting, also for a frozen policy.

    Call this last, since it extends the callbacks and the `policies_to_train` that `config` has now.

    Example:
        ```python
        config = warm_start(config, {"default_policy": "~/ray_results/gait"})
        ```

    Args:
        config: An `AlgorithmConfig` or a dict. It is not changed.
        sources: A source for each policy, by the policy's id in `config`. A source is one of these:

            - the path of an experiment, a trial or a checkpoint that has one policy;
            - a pair `(path, policy_id)`;
            - a dict of arguments for `load_policy`, such as `{"path": path, "trial": "best"}`;
            - a local file with a torch state dict, which may lack what only training needs;
            - a local `.h5` file with Keras weights. They go to the model's `import_from_h5` if it has one,
              and otherwise to its only Keras model.
        freeze: The ids of the policies that are not to be trained.

    Returns:
        A changed copy of `config`.

    Raises:
        ResumeError: If a policy is unknown or a source is unreadable. Wrong names and shapes of weights
            are raised only when the algorithm is built.
    """
    frozen = [freeze] if isinstance(freeze, str) else list(freeze)
    changed: Config = configure(config, sources, frozen)
    return changed
