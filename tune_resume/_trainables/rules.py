"""What the state engine needs to know about the objects of a training function."""

import collections
import functools
import sys
import weakref
from typing import Any

from tune_resume._ray import trainables
from tune_resume._state.kinds import Kind, Protocol, Rules, is_from, is_in_cluster, per_class
from tune_resume._trainables import internals

# The packages whose objects show or log progress, or only point to something.
_MACHINERY = (
    "ray.tune ray.train ray.air ray.util ray.remote_function tqdm rich wandb mlflow tempfile tensorboardX "
    "torch.utils.tensorboard lightning.pytorch.loggers pytorch_lightning.loggers transformers.training_args"
)
_SAVED_BY_THEIR_OWN_CALLS = (
    "ray.rllib.algorithms.algorithm tensorflow keras accelerate.accelerator transformers.trainer "
    "lightning.pytorch.trainer pytorch_lightning.trainer lightning.fabric.fabric"
)


class TrainingRules(Rules):
    """The rules for one start of a trainable. `close` ends them.

    Args:
        owns_checkpoint: Whether we write the checkpoint. If so, a framework's own trainer is a loss to name.
    """

    def __init__(self, owns_checkpoint: bool) -> None:
        super().__init__()
        self._owns_checkpoint = owns_checkpoint
        self._stepped: dict[int, _Step] = {}  # by the optimizer's id
        self._hook = None
        if "torch" in sys.modules:
            from torch.optim.optimizer import register_optimizer_step_post_hook

            self._hook = register_optimizer_step_post_hook(self._note_step)

    def close(self) -> None:
        if self._hook:
            self._hook.remove()

    def find_kind(self, cls: type) -> Kind:
        if is_from(cls, _SAVED_BY_THEIR_OWN_CALLS):
            return Kind.HANDLE if self._owns_checkpoint else Kind.FIXTURE
        is_data_matrix = is_from(cls, "xgboost") and cls.__name__.endswith("DMatrix")
        if _is_machinery(cls) or is_data_matrix:
            return Kind.FIXTURE
        return super().find_kind(cls)

    def is_transparent(self, cls: type) -> bool:
        return is_from(cls, "torch.utils.data scipy.sparse") or super().is_transparent(cls)

    def find_protocol(self, cls: type) -> Protocol | None:
        """Tune and Lightning call the methods that their own base classes have."""
        return None if is_from(cls, "ray.tune lightning pytorch_lightning") else super().find_protocol(cls)

    def left_out(self, cls: type) -> frozenset[str]:
        return trainables.tunes_attributes() if is_from(cls, "ray.tune.trainable") else frozenset()

    def attributes_of(self, node: Any) -> dict[str, Any]:
        attributes = super().attributes_of(node)
        if internals.SUBMODULES not in attributes:
            return attributes
        if is_from(type(node), internals.WRAPPERS):
            return {internals.SUBMODULES: attributes[internals.SUBMODULES]}
        # Each torch module has a dozen empty tables of hooks, which would take most of a save's time.
        return {name: value for name, value in attributes.items() if not _is_empty_table(name, value)}

    def needs_gradient(self, tensor: Any) -> bool:
        """A gradient that an optimizer has used, and that the loop is known to drop, would only take room."""
        return not any(step.has_used(tensor) for step in self._stepped.values())

    def _note_step(self, optimizer: Any, *_: object) -> None:
        self._stepped[id(optimizer)] = _Step(optimizer, self._stepped.get(id(optimizer)))


class _Step:
    """An optimizer's last step. One gradient stands for all, since one backward pass adds to them."""

    def __init__(self, optimizer: Any, before: "_Step | None") -> None:
        self._optimizer = weakref.ref(optimizer)
        self._parameter = _last_parameter_with_gradient(optimizer)
        self._gradient = None if self._parameter is None else self._parameter.grad
        self._version = internals.version_of(self._gradient)
        self._is_dropped = not before or before._gradient is not self._gradient

    def has_used(self, tensor: Any) -> bool:
        """Tell whether a tensor's gradient is still the one of this step, in a loop that drops gradients."""
        if self._gradient is None or self._parameter.grad is not self._gradient:
            return False
        is_unchanged = internals.version_of(self._gradient) == self._version
        return self._is_dropped and is_unchanged and id(tensor) in self._ids

    @functools.cached_property
    def _ids(self) -> set[int]:
        groups = getattr(self._optimizer(), "param_groups", ())
        return {id(parameter) for group in groups for parameter in group["params"]}


def is_state(value: object) -> bool:
    """Tell whether an attribute is captured. A progress bar or a logger is not, wherever it was made."""
    return not _is_machinery(type(value))


def _last_parameter_with_gradient(optimizer: Any) -> Any:
    for group in reversed(optimizer.param_groups):
        for parameter in reversed(group["params"]):
            if parameter.grad is not None:
                return parameter
    return None


def _is_empty_table(name: str, value: object) -> bool:
    is_table = name.startswith("_") and internals.HOOKS in name and type(value) is collections.OrderedDict
    return is_table and not value


@per_class
def _is_machinery(cls: type) -> bool:
    is_compiled = is_from(cls, "jaxlib jax._src.pjit numba") and "__call__" in dir(cls)
    has_state = is_in_cluster(cls) or is_from(cls, "torch.nn")
    return is_compiled or (is_from(cls, _MACHINERY) and not has_state)
