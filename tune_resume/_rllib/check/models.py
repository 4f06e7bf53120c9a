"""Try one RLlib config in this process: first its env, then its models.

RLlib builds and runs the models itself, while patches record what each model is given and what it returns.
A failure can then be shown with the env's observation, the model's input and the action space side by side.
"""

import contextlib
import inspect
import traceback
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial, wraps

from gymnasium import Space, spaces

from tune_resume._common.containment import ignored
from tune_resume._common.users_code import is_installed
from tune_resume._ray.patches import Function, around, patch, patched
from tune_resume._rllib.check import internals
from tune_resume._rllib.check.envs import BrokenEnv, Rollout, can_be_stepped, describe, roll_out
from tune_resume._rllib.hints import Algorithm, AlgorithmConfig, RLModuleSpec
from tune_resume._rllib.internals import is_new_stack


class NeedsCluster(BaseException):
    """Something called Ray's API. It is not an `Exception`, so that no RLlib or env code swallows it."""


@dataclass
class Findings:
    """What the checks have collected so far."""

    problems: list[str]
    passed: list[str]
    skipped: list[str] = field(default_factory=list)
    sample: dict[str, object] = field(default_factory=dict)  # the first config that was drawn


@dataclass
class Model:
    """What is known so far of a `ModelV2` or an `RLModule` that RLlib builds."""

    name: str
    is_module: bool
    observation_space: Space
    action_space: Space
    outputs_needed: int | None
    given: dict[str, object] = field(default_factory=dict)  # The inputs of its last forward pass.
    returned: object = None
    is_running: bool = True  # While it is built or run, an exception is the model's.

    def watching(self, original: Function) -> Function:
        """Wrap one of the model's forward methods, so that its inputs and its output are recorded here."""
        inputs = ["obs"] if self.is_module else ["obs", "obs_flat"]
        output = "action_dist_inputs" if self.is_module else 0

        @wraps(original)
        def forward(batch: Mapping[str, object], *args: object, **kwargs: object) -> object:
            self.given = {key: batch[key] for key in inputs if key in batch}
            was_running = self.is_running
            self.is_running = True
            result = original(batch, *args, **kwargs)
            self.is_running = was_running  # Not after an exception, which marks this model as the cause.
            with contextlib.suppress(LookupError, TypeError):  # It returns actions, or RLlib will object.
                self.returned = result[output]
            return result

        return forward


def try_config(cls: type[Algorithm], config: AlgorithmConfig, findings: Findings) -> None:
    """Build and run the env and the models of a valid config, and add the outcome to `findings`."""
    has_own_runner = config.get("env_runner_cls") is not None
    if config.env is None and config.input_ == "sampler" and not has_own_runner:
        findings.problems.append('The config has no env. Set param_space["env"], or call .environment().')
        return

    local = internals.local_copy(config)
    try:
        rollout = Rollout() if config.env is None else _try_env(cls, local, findings)
        if has_own_runner or (config.env is None and is_new_stack(config)):
            findings.skipped.append("the model, which is built by the algorithm's own env runner or learner")
            if rollout and rollout.mismatches:
                findings.problems.append(_mismatch(config, rollout, []))
        elif rollout:
            can_sample = config.input_ == "sampler" and rollout.observation is not None
            _try_models(cls, local, rollout, findings, can_sample)
    except NeedsCluster:
        findings.skipped.append(f"the env {_env_name(config)} and its model, which need a running Ray")


def _try_env(cls: type[Algorithm], config: AlgorithmConfig, findings: Findings) -> Rollout | None:
    """Take a few steps in the env. Return None if it is too broken to build a model for."""
    from ray.rllib.env.multi_agent_env import MultiAgentEnv

    name = _env_name(config)
    rollout = Rollout()
    env = None
    try:
        env = internals.make_env(cls, config)
        if env is None:
            raise BrokenEnv("has a creator that returned None instead of the env.")
        if not can_be_stepped(env):
            findings.skipped.append(f"stepping the env {name}, which is not a single gymnasium env")
            return rollout
        roll_out(env, rollout, multi_agent=isinstance(getattr(env, "unwrapped", env), MultiAgentEnv))
    except BrokenEnv as error:
        findings.problems.append(f"The env {name} {error}")
        return None
    except Exception as error:
        method = "step()" if rollout.observation else "reset()"
        doing = "cannot be built" if env is None else f"fails in {method}"
        findings.problems.append(f"The env {name} {doing}: {explain(error)}")
        return None
    finally:
        with ignored():  # It may be half built.
            env.close()  # type: ignore[union-attr]
    findings.passed.append(f"the env {name} resets and steps, and returns {rollout.observation}")
    return rollout


def _try_models(
    cls: type[Algorithm], config: AlgorithmConfig, rollout: Rollout, findings: Findings, can_sample: bool
) -> None:
    """Have an env runner build the models, and sample with them if the env allows it."""
    if rollout.mismatches:  # RLlib's own check would stop the runner before it builds the models.
        config.disable_env_checking = True
    failure = None
    with _watching_models() as models:
        try:
            with internals.env_runner(cls, config) as runner:
                if can_sample and not rollout.mismatches:
                    runner.sample()
        except Exception as error:
            failure = error

    problems = [_mismatch(config, rollout, models)] if rollout.mismatches else []
    for model in models:
        width = _output_width(model)
        if None not in (width, model.outputs_needed) and width != model.outputs_needed:
            problems.append(
                f"The model {model.name} returns {width} outputs, but must return {model.outputs_needed}."
                f"{_shapes(rollout, model)}"
            )
        if model.given:
            result = "" if model.returned is None else f" and returns {describe(model.returned)}"
            findings.passed.append(f"the model {model.name} takes {_inputs(model)}{result}")
        else:
            findings.skipped.append(f"a forward pass of the model {model.name}, which was built but not used")

    culprit = _running_model(models)
    if failure and culprit:
        doing = "fails in its forward pass" if culprit.given else "cannot be built"
        problems.append(f"The model {culprit.name} {doing}: {explain(failure)}{_shapes(rollout, culprit)}")
    elif failure and not problems:  # For a wrong size, RLlib's error would only say the same, less clearly.
        shapes = _all_shapes(rollout, models)
        problems.append(f"RLlib cannot run the env with its model: {explain(failure)}{shapes}")
    findings.problems += problems


@contextlib.contextmanager
def _watching_models() -> Iterator[list[Model]]:
    """Collect the models and modules that are built in a block, except those inside another model."""
    models: list[Model] = []

    def build_model_v2(original: Function, /, *args: object, **kwargs: object) -> object:
        if _running_model(models):
            return original(*args, **kwargs)
        asked = inspect.signature(original).bind(*args, **kwargs).arguments
        name = _name(asked["model_config"].get("custom_model") or "(RLlib's default)")
        model = Model(name, False, asked["obs_space"], asked["action_space"], asked["num_outputs"])
        models.append(model)

        built = original(*args, **kwargs)
        model.is_running = False
        if hasattr(built, "forward"):
            patch(built, "forward", model.watching)
        return built

    def build_module(original: Function, spec: RLModuleSpec) -> object:
        if _running_model(models):
            return original(spec)
        needed = internals.default_distribution_inputs(spec.action_space)
        model = Model(_name(spec.module_class), True, spec.observation_space, spec.action_space, needed)
        models.append(model)

        built = original(spec)
        with contextlib.suppress(NotImplementedError, AttributeError):
            distribution = built.get_exploration_action_dist_cls()
            model.outputs_needed = None  # Stays unknown if the user's own distribution does not tell.
            model.outputs_needed = distribution.required_input_dim(spec.action_space)
        model.is_running = False
        for method in internals.FORWARD_METHODS:
            patch(built, method, model.watching)
        return built

    catalog, spec_class = internals.model_builders()
    with (
        patched(catalog, "get_model_v2", lambda original: staticmethod(partial(build_model_v2, original))),
        patched(spec_class, "build", around(build_module)),
    ):
        yield models


def _running_model(models: list[Model]) -> Model | None:
    return next((model for model in models if model.is_running), None)


def _name(model: object) -> str:
    return str(getattr(model, "__name__", model))


def _mismatch(config: AlgorithmConfig, rollout: Rollout, models: list[Model]) -> str:
    return (
        f"The env {_env_name(config)} does not match its observation_space: {'; '.join(rollout.mismatches)}. "
        f"Change the space or the observation.{_all_shapes(rollout, models)}"
    )


def _all_shapes(rollout: Rollout, models: list[Model]) -> str:
    return "".join(dict.fromkeys(_shapes(rollout, model) for model in models))


def _shapes(rollout: Rollout, model: Model) -> str:
    """Set the env's observation, the model's input and the action space side by side."""
    space = model.observation_space
    if isinstance(getattr(space, "original_space", None), spaces.Tuple | spaces.Dict):
        built_for = f"{space}, flattened from obs_space.original_space = {space.original_space}"
    elif isinstance(space, spaces.Tuple | spaces.Dict):
        built_for = f"{space}, not flattened"
        if model.is_module:
            built_for += " (the connector FlattenObservations does that)"
    else:
        built_for = str(space)

    needs = "" if model.outputs_needed is None else f", which needs {model.outputs_needed} outputs"
    rows = {
        "the env returned": rollout.observation,
        "the model was built for": built_for,
        "the model was given": _inputs(model),
        "the action space is": f"{model.action_space}{needs}",
    }
    return "".join(f"\n  {label:<24} {text}" for label, text in rows.items() if text)


def _inputs(model: Model) -> str:
    argument = "batch" if model.is_module else "input_dict"
    return ", ".join(f'{argument}["{key}"] = {describe(value)}' for key, value in model.given.items())


def _output_width(model: Model) -> int | None:
    shape = getattr(model.returned, "shape", None)
    if shape is None or not len(shape):
        return None
    width = getattr(shape[-1], "value", shape[-1])  # TensorFlow 1's Dimension.
    return None if width is None else int(width)


def _env_name(config: AlgorithmConfig) -> str:
    return str(getattr(config.env, "__name__", repr(config.env)))


def explain(error: BaseException) -> str:
    """Describe an exception, with the last line of the user's code that led to it."""
    text = f"{type(error).__name__}: {str(error).strip()}"
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not is_installed(frame.filename):
            return f"{text}\n  at {frame.filename}:{frame.lineno}, in {frame.name}: {frame.line}"
    return text
