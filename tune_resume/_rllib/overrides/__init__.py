"""Config overrides for RLlib trials that resume. Importing this does not load RLlib."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from tune_resume._rllib.metrics.internals import Function, wrap
from tune_resume._rllib.overrides import internals as rllib
from tune_resume.errors import ResumeError, did_you_mean

_pinned: dict[str, Any] = {}


def translate(
    algorithm_class: Any, trial_config: dict[str, Any], overrides: dict[str, Any]
) -> dict[str, Any]:
    """`overrides` under the keys that take effect in `trial_config`. Refuses those that would have none."""
    config = rllib.build_config(algorithm_class, trial_config)
    speller = _Speller(config, *rllib.known_keys(algorithm_class), [])
    translated = speller.spell(_with_learner_gpus(config, overrides), trial_config, "config")
    speller.problems.extend(_without_effect(config, overrides))
    problems = speller.problems or _newly_invalid(algorithm_class, trial_config, translated)
    if problems:
        raise ResumeError(*problems)
    return translated


@dataclass(frozen=True)
class _Speller:
    config: Any
    known: set[str]
    retired: set[str]
    problems: list[str]

    def spell(self, overrides: Mapping[str, Any], existing: Mapping[str, Any], path: str) -> dict[str, Any]:
        spelled: dict[str, Any] = {}
        for key, value in overrides.items():
            where = f'{path}["{key}"]'
            keys = self._keys(key, existing)
            if not keys:
                hint = did_you_mean(key, {name.removeprefix("_") for name in (*self.known, *existing)})
                self.problems.append(f"{where} is not a setting of this algorithm.{hint}")
                continue
            value = self._value(key, value, existing.get(keys[0]), where)
            if keys[0] in spelled and not _same(spelled[keys[0]], value):
                self.problems.append(f"{where} is also given as {keys[0]!r} or a synonym. Give it once.")
            self._refuse_fixed(keys[0], value, existing, where)
            spelled.update(dict.fromkeys(keys, value))
        return spelled

    def _keys(self, key: str, existing: Mapping[str, Any]) -> list[str]:
        """Every spelling that the trial has, so that none contradicts another, or else RLlib's own."""
        names = rllib.spellings(key)
        present = [name for name in names if name in existing and name not in self.retired]
        # A name that this release does not read may still be in the config, where it does nothing.
        read = {rllib.attribute(self.config, name) for name in present}
        official = [n for n in names if n in self.known and rllib.attribute(self.config, n) not in read]
        return [*official, *present]

    def _value(self, key: str, value: Any, old: Any, where: str) -> Any:
        """Some settings hold whole configs themselves."""
        if not isinstance(value, Mapping):
            return value
        old = old if isinstance(old, Mapping) else {}
        if key == "evaluation_config":
            return self.spell(value, old, where)
        if key == "algorithm_config_overrides_per_module":
            return {m: self.spell(own, old.get(m, {}), f'{where}["{m}"]') for m, own in value.items()}
        return value

    def _refuse_fixed(self, key: str, value: Any, existing: Mapping[str, Any], where: str) -> None:
        old = existing[key] if key in existing else self.config.get(key)
        reasons = {where: rllib.why_fixed(self.config, key)} if _changes(old, value) else {}
        if reasons and not reasons[where]:
            for subkey, item in _options(value).items():
                if _changes(_options(old).get(subkey), item):
                    reasons[f'{where}["{subkey}"]'] = rllib.why_fixed(self.config, key, subkey)
        self.problems.extend(
            f"{place} cannot change at a resume: {reason}. Launch a new experiment with warm_start() instead."
            for place, reason in reasons.items()
            if reason
        )


def _with_learner_gpus(config: Any, overrides: dict[str, Any]) -> dict[str, Any]:
    """`num_gpus=0` means "no GPU here", also where the learners' own setting has replaced it."""
    names = rllib.spellings("num_gpus_per_learner")
    on_gpu = rllib.uses_learners(config) and any(vars(config).get(name) for name in names)
    if on_gpu and overrides.get("num_gpus") == 0 and not overrides.keys() & names:
        return {**overrides, names[0]: 0}
    return overrides


def _without_effect(config: Any, overrides: dict[str, Any]) -> Iterator[str]:
    if not rllib.is_new_stack(config):
        return
    given = {rllib.spellings(key)[0]: value for key, value in overrides.items()}
    if given.get("num_gpus") and "num_gpus_per_learner" not in given:
        yield 'config["num_gpus"] does nothing on the new API stack. Give "num_gpus_per_learner".'
    per_learner = "train_batch_size_per_learner"
    if "train_batch_size" in given and per_learner not in given and vars(config).get(f"_{per_learner}"):
        yield f'config["train_batch_size"] does nothing, as the trial sets "{per_learner}". Give that.'
    if given.get("num_env_runners") == 0 and not getattr(config, "create_local_env_runner", True):
        yield (
            'config["num_env_runners"] cannot become 0 in a trial with create_local_env_runner=False: '
            "a local env runner would not get the checkpoint's connector state. Give 1 or more."
        )


def _newly_invalid(
    algorithm_class: Any, trial_config: dict[str, Any], overrides: dict[str, Any]
) -> list[str]:
    """RLlib's own objection, unless it has one without the overrides too, as it may away from a worker."""

    def objection(settings: dict[str, Any]) -> str | None:
        try:
            rllib.build_config(algorithm_class, settings).validate()
        except Exception as error:
            return str(error) or type(error).__name__
        return None

    found = objection(_merged(trial_config, overrides))
    return [f"RLlib refuses the changed config: {found}"] if found and not objection(trial_config) else []


def pin(overrides: dict[str, Any]) -> None:
    """Keep checkpoints that this process restores from undoing `overrides`, which its config has already."""
    _pinned.clear()
    _pinned.update({name: value for key, value in overrides.items() for name in rllib.spellings(key)})
    if overrides:
        _install()


@cache
def _install() -> None:
    wrap(rllib.SET_POLICY_STATE, _keeping_the_policys_settings)
    wrap(rllib.SET_WORKER_STATE, _overriding_added_policies)


def _keeping_the_policys_settings(original: Function) -> Function:
    def set_state(policy: Any, state: Any) -> None:
        # From the policy and not from the overrides: its own spec may overrule the algorithm's config.
        kept = {key: policy.config[key] for key in _pinned if key in policy.config}
        original(policy, state)
        if kept:
            policy.config = {**policy.config, **kept}

    return set_state


def _overriding_added_policies(original: Function) -> Function:
    """A policy that was added during training is built from the config in the checkpoint."""

    def set_state(worker: Any, state: Any) -> None:
        for policy_id, saved in _options(state).get("policy_states", {}).items():
            spec = saved.get("policy_spec")
            if policy_id not in worker.policy_map and isinstance(spec, dict) and spec.get("config"):
                present = {key: value for key, value in _pinned.items() if key in spec["config"]}
                spec["config"] = _merged(spec["config"], present)
        original(worker, state)

    return set_state


def _merged(base: Any, overrides: Any) -> Any:
    if not (isinstance(base, Mapping) and isinstance(overrides, Mapping)):
        return overrides
    return {**base, **{key: _merged(base.get(key), value) for key, value in overrides.items()}}


def _options(value: Any) -> Mapping[str, Any]:
    """The entries of a dict, or of a dataclass such as `DefaultModelConfig`."""
    return value if isinstance(value, Mapping) else getattr(value, "__dict__", {})


def _changes(old: Any, new: Any) -> bool:
    return not _same(old, _merged(old, new))


def _same(a: Any, b: Any) -> bool:
    try:
        return a is b or bool(a == b)
    except ValueError:  # Arrays.
        return False
