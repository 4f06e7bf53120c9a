"""Try one RLlib config in this process: first its env, then its models, which are watched meanwhile."""

import contextlib
import inspect
import traceback
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial, wraps

from gymnasium import Space, spaces

from tune_resume._common.containment import ignored
from tune_resume._common.users_code import is_installed
from tune_resume._ray.patches import Function, patch, patched
from tune_resume._rllib.check import internals
from tune_resume._rllib.check.envs import BrokenEnv, Episode, can_be_stepped, describe, play
from tune_resume._rllib.hints import Algorithm, AlgorithmConfig, RLModuleSpec
from tune_resume._rllib.internals import is_new_stack


class NeedsCluster(BaseException):
    """Something called Ray's API. It is no `Exception`, so that neither RLlib nor an env swallows it."""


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
    given: dict[str, object] | None = None  # The inputs of its last forward pass.
    returned: object = None
    busy: bool = True  # Being built or run, so that an exception is its own.


def try_out(cls: type[Algorithm], config: AlgorithmConfig, findings: Findings) -> None:
    """Build and run the env and the models of a valid config, and add the outcome to `findings`."""
    has_own_runner = config.get("env_runner_cls") is not None
    if config.env is None and config.input_ == "sampler" and not has_own_runner:
        findings.problems.append('The config has no env. Set param_space["env"], or call .environment().')
        return
    local = internals.made_local(config)
    try:
        episode = Episode() if config.env is None else _try_env(cls, local, findings)
        if has_own_runner or (config.env is None and is_new_stack(config)):
            findings.skipped.append("the model, which is built by the algorithm's own env runner or learner")
            findings.problems.extend(_mismatches(config, episode, []) if episode else ())
        elif episode:
            run = config.input_ == "sampler" and episode.observation is not None
            _try_models(cls, local, episode, findings, run=run)
    except NeedsCluster:
        findings.skipped.append(f"the env {_env_name(config)} and its model, which need a running Ray")


def _try_env(cls: type[Algorithm], config: AlgorithmConfig, findings: Findings) -> Episode | None:
    """Play a few steps of the env. Return None if it is too broken to build a model for."""
    from ray.rllib.env.multi_agent_env import MultiAgentEnv

    name, episode, env = _env_name(config), Episode(), None
    try:
        env = internals.make_env(cls, config)
        if env is None:
            raise BrokenEnv("has a creator that returned None instead of the env.")
        if not can_be_stepped(env):
            findings.skipped.append(f"stepping the env {name}, which is not a single gymnasium env")
            return episode
        play(env, episode, multi_agent=isinstance(getattr(env, "unwrapped", env), MultiAgentEnv))
    except BrokenEnv as error:
        findings.problems.append(f"The env {name} {error}")
        return None
    except Exception as error:
        method = "step()" if episode.observation else "reset()"
        doing = "cannot be built" if env is None else f"fails in {method}"
        findings.problems.append(f"The env {name} {doing}: {explain(error)}")
        return None
    finally:
        with ignored():  # It may be half built.
            env.close()  # type: ignore[union-attr]
    findings.passed.append(f"the env {name} resets and steps, and returns {episode.observation}")
    return episode


def _try_models(
    cls: type[Algorithm], config: AlgorithmConfig, episode: Episode, findings: Findings, *, run: bool
) -> None:
    failure = None
    if episode.mismatches:  # RLlib's own check would stop it before it builds the models.
        config.disable_env_checking = True
    with _watching_models() as models:
        try:
            with internals.env_runner(cls, config) as runner:
                if run and not episode.mismatches:
                    runner.sample()
        except Exception as error:
            failure = error
    problems = _mismatches(config, episode, models)
    problems += [
        f"The model {model.name} returns {width} outputs, but must return {model.outputs_needed}."
        f"{_shapes(episode, model)}"
        for model in models
        if None not in (width := _output_width(model), model.outputs_needed) and width != model.outputs_needed
    ]
    # RLlib's own error for a wrong observation or output size would only say the same, less clearly.
    if failure and (not problems or any(model.busy for model in models)):
        problems.append(_failure(failure, episode, models))
    findings.problems += problems
    for model in models:
        if model.given:
            result = "" if model.returned is None else f" and returns {describe(model.returned)}"
            findings.passed.append(f"the model {model.name} takes {_inputs(model)}{result}")
        else:
            findings.skipped.append(f"a forward pass of the model {model.name}, which was built but not used")


@contextlib.contextmanager
def _watching_models() -> Iterator[list[Model]]:
    """Collect the outermost models and modules that are built meanwhile."""
    models: list[Model] = []
    catalog, spec_class = internals.model_builders()
    on_old_stack = patched(catalog, "get_model_v2", partial(_watching_model_v2, models))
    with on_old_stack, patched(spec_class, "build", partial(_watching_module, models)):
        yield models


def _watching_model_v2(models: list[Model], original: Function) -> object:
    def build(*args: object, **kwargs: object) -> object:
        if any(model.busy for model in models):
            return original(*args, **kwargs)
        asked = inspect.signature(original).bind(*args, **kwargs).arguments
        name = _name(asked["model_config"].get("custom_model") or "(RLlib's default)")
        seen = Model(name, False, asked["obs_space"], asked["action_space"], asked["num_outputs"])
        models.append(seen)
        built = original(*args, **kwargs)
        seen.busy = False
        if hasattr(built, "forward"):
            patch(built, "forward", partial(_watching_forward, seen))
        return built

    return staticmethod(build)


def _watching_module(models: list[Model], original: Function) -> Function:
    def build(spec: RLModuleSpec) -> object:
        if any(model.busy for model in models):
            return original(spec)
        needed = internals.default_distribution_inputs(spec.action_space)
        seen = Model(_name(spec.module_class), True, spec.observation_space, spec.action_space, needed)
        models.append(seen)
        built = original(spec)
        with contextlib.suppress(NotImplementedError, AttributeError):
            distribution = built.get_exploration_action_dist_cls()
            seen.outputs_needed = None  # Stays unknown if the user's own distribution does not tell.
            seen.outputs_needed = distribution.required_input_dim(spec.action_space)
        seen.busy = False
        for method in internals.FORWARD_METHODS:
            patch(built, method, partial(_watching_forward, seen))
        return built

    return build


def _watching_forward(seen: Model, original: Function) -> Function:
    inputs, output = (["obs"], "action_dist_inputs") if seen.is_module else (["obs", "obs_flat"], 0)

    @wraps(original)
    def forward(batch: Mapping[str, object], *args: object, **kwargs: object) -> object:
        seen.given = {key: batch[key] for key in inputs if key in batch}
        was_busy, seen.busy = seen.busy, True
        result = original(batch, *args, **kwargs)
        seen.busy = was_busy
        with contextlib.suppress(LookupError, TypeError):  # It returns actions, or RLlib will object.
            seen.returned = result[output]
        return result

    return forward


def _name(model: object) -> str:
    return str(getattr(model, "__name__", model))


def _mismatches(config: AlgorithmConfig, episode: Episode, models: list[Model]) -> list[str]:
    if not episode.mismatches:
        return []
    return [
        f"The env {_env_name(config)} does not match its observation_space: {'; '.join(episode.mismatches)}. "
        f"Change the space or the observation.{''.join(dict.fromkeys(_shapes(episode, m) for m in models))}"
    ]


def _failure(error: Exception, episode: Episode, models: list[Model]) -> str:
    culprit = next((model for model in models if model.busy), None)
    if culprit is None:
        shapes = "".join(dict.fromkeys(_shapes(episode, model) for model in models))
        return f"RLlib cannot run the env with its model: {explain(error)}{shapes}"
    doing = "fails in its forward pass" if culprit.given else "cannot be built"
    return f"The model {culprit.name} {doing}: {explain(error)}{_shapes(episode, culprit)}"


def _shapes(episode: Episode, model: Model) -> str:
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
        "the env returned": episode.observation,
        "the model was built for": built_for,
        "the model was given": model.given and _inputs(model),
        "the action space is": f"{model.action_space}{needs}",
    }
    return "".join(f"\n  {label:<24} {text}" for label, text in rows.items() if text)


def _inputs(model: Model) -> str:
    argument = "batch" if model.is_module else "input_dict"
    return ", ".join(f'{argument}["{key}"] = {describe(v)}' for key, v in (model.given or {}).items())


def _output_width(model: Model) -> int | None:
    shape = getattr(model.returned, "shape", None)
    width = shape[-1] if shape is not None and len(shape) else None
    width = getattr(width, "value", width)  # TensorFlow 1's Dimension.
    return None if width is None else int(width)


def _env_name(config: AlgorithmConfig) -> str:
    return str(getattr(config.env, "__name__", repr(config.env)))


def explain(error: BaseException) -> str:
    """Describe an exception, with the last line of the user's code that led to it."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not is_installed(frame.filename)]
    where = f"\n  at {own[-1].filename}:{own[-1].lineno}, in {own[-1].name}: {own[-1].line}" if own else ""
    return f"{type(error).__name__}: {str(error).strip()}{where}"
