"""Try one RLlib config in this process: its settings, its env and its models."""

from __future__ import annotations

import contextlib
import sysconfig
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gymnasium import spaces

from tune_resume._rllib.check import internals as rllib
from tune_resume._rllib.check.envs import BrokenEnv, Episode, can_be_stepped, describe, play
from tune_resume._rllib.overrides.internals import build_config, is_new_stack

# Configs that agree in these build the same env and models.
_SHAPING = ("env", "model", "module", "polic", "multiagent", "connector", "framework", "space", "hiddens")
_NOT_THE_USERS = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[2]),
)


@dataclass
class Findings:
    problems: list[str] = field(default_factory=list)
    passed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)


def shape_of(settings: dict[str, Any]) -> str:
    return repr({key: value for key, value in settings.items() if any(part in key for part in _SHAPING)})


def validated(algorithm_class: Any, settings: dict[str, Any], findings: Findings) -> Any:
    """The `AlgorithmConfig`, or None if RLlib refuses it."""
    try:
        config = build_config(algorithm_class, settings)
        config.validate()
    except Exception as error:
        findings.problems.append(f"RLlib refuses the config: {explain(error)}")
        return None
    return config


def try_out(algorithm_class: Any, config: Any, findings: Findings) -> None:
    if config.env is None and config.input_ == "sampler" and not rllib.has_own_runner(config):
        findings.problems.append('The config has no env. Set param_space["env"], or call .environment().')
        return
    local = rllib.made_local(config)
    try:
        episode = Episode() if config.env is None else _try_env(algorithm_class, local, findings)
        if rllib.has_own_runner(config) or (config.env is None and is_new_stack(config)):
            findings.skipped.append("the model, which is built by the algorithm's own env runner or learner")
            findings.problems.extend(_mismatches(config, episode, []) if episode else ())
        elif episode:
            run = rllib.samples_from_env(config) and episode.observation is not None
            _try_models(algorithm_class, local, episode, findings, run=run)
    except rllib.NeedsCluster:
        findings.skipped.append(f"the env {_env_name(config)} and its model, which need a running Ray")


def _try_env(algorithm_class: Any, config: Any, findings: Findings) -> Episode | None:
    """None if the env is too broken to build a model for."""
    from ray.rllib.env.multi_agent_env import MultiAgentEnv

    name, episode, env = _env_name(config), Episode(), None
    try:
        env = rllib.make_env(algorithm_class, config)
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
        with contextlib.suppress(Exception):  # It may be half built.
            env.close()  # type: ignore[union-attr]
    findings.passed.append(f"the env {name} resets and steps, and returns {episode.observation}")
    return episode


def _try_models(
    algorithm_class: Any, config: Any, episode: Episode, findings: Findings, *, run: bool
) -> None:
    failure = None
    if episode.mismatches:  # RLlib's own check would stop it before it builds the models.
        config.disable_env_checking = True
    with rllib.watching_models() as models:
        try:
            with rllib.env_runner(algorithm_class, config) as sample:
                if run and not episode.mismatches:
                    sample()
        except Exception as error:
            failure = error
    problems = _mismatches(config, episode, models)
    problems += [
        f"The model {model.name} returns {_outputs(model)} outputs, but must return {model.outputs_needed}."
        f"{_shapes(episode, model)}"
        for model in models
        if None not in (_outputs(model), model.outputs_needed) and _outputs(model) != model.outputs_needed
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


def _mismatches(config: Any, episode: Episode, models: list[rllib.Model]) -> list[str]:
    if not episode.mismatches:
        return []
    return [
        f"The env {_env_name(config)} does not match its observation_space: {'; '.join(episode.mismatches)}. "
        f"Change the space or the observation.{''.join(dict.fromkeys(_shapes(episode, m) for m in models))}"
    ]


def _failure(error: Exception, episode: Episode, models: list[rllib.Model]) -> str:
    culprit = next((model for model in models if model.busy), None)
    if culprit is None:
        shapes = "".join(dict.fromkeys(_shapes(episode, model) for model in models))
        return f"RLlib cannot run the env with its model: {explain(error)}{shapes}"
    doing = "fails in its forward pass" if culprit.given else "cannot be built"
    return f"The model {culprit.name} {doing}: {explain(error)}{_shapes(episode, culprit)}"


def _shapes(episode: Episode, model: rllib.Model) -> str:
    """The three things that must agree, side by side."""
    space = model.observation_space
    if isinstance(getattr(space, "original_space", None), spaces.Tuple | spaces.Dict):
        built_for = f"{space}, flattened from obs_space.original_space = {space.original_space}"
    elif isinstance(space, spaces.Tuple | spaces.Dict):
        built_for = f"{space}, not flattened"
        if model.argument == "batch":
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


def _inputs(model: rllib.Model) -> str:
    return ", ".join(f'{model.argument}["{key}"] = {describe(v)}' for key, v in (model.given or {}).items())


def _outputs(model: rllib.Model) -> int | None:
    shape = getattr(model.returned, "shape", None)
    width = shape[-1] if shape is not None and len(shape) else None
    width = getattr(width, "value", width)  # TensorFlow 1's Dimension.
    return None if width is None else int(width)


def _env_name(config: Any) -> str:
    return str(getattr(config.env, "__name__", repr(config.env)))


def explain(error: BaseException) -> str:
    """The exception, and the last line of the user's code that led to it."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(_NOT_THE_USERS)]
    where = f"\n  at {own[-1].filename}:{own[-1].lineno}, in {own[-1].name}: {own[-1].line}" if own else ""
    return f"{type(error).__name__}: {str(error).strip()}{where}"
