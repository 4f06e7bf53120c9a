"""Change the config of an RLlib algorithm that is restored. Importing this does not load RLlib."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from tune_resume._common.nested import merged
from tune_resume._ray.patches import Function, patch_on_import
from tune_resume._rllib.hints import Algorithm, AlgorithmConfig, Policy, RolloutWorker
from tune_resume._rllib.internals import SET_WORKER_STATE, build_config, is_new_stack, spellings
from tune_resume._rllib.overrides import internals
from tune_resume.errors import ResumeError, did_you_mean

Settings = Mapping[str, object]

_pinned: dict[str, object] = {}


def translate(
    cls: type[Algorithm], trial_config: Settings, overrides: Settings, is_whole: bool = True
) -> dict[str, Any]:
    """Return `overrides` under the keys that take effect in `trial_config`. Refuse any that have none.

    `is_whole` says whether the checkpoints that will be restored carry the whole state.
    """
    translator = _Translator(cls, trial_config, is_whole)
    translated = translator.spell(_with_learner_gpus(translator.config, overrides), trial_config, "config")
    if problems := [*translator.problems, *_without_effect(translator.config, overrides)]:
        raise ResumeError(*problems)
    objection = _objection(cls, merged(trial_config, translated, Mapping))
    # Away from a worker, RLlib may object to the unchanged config too.
    if objection and not _objection(cls, trial_config):
        raise ResumeError(f"RLlib refuses the changed config: {objection}")
    return translated


class _Translator:
    """Spells overrides as this release and this trial do, and collects the problems with them."""

    def __init__(self, cls: type[Algorithm], trial_config: Settings, is_whole: bool) -> None:
        self.config, self._is_whole = build_config(cls, trial_config), is_whole
        self.known, self.retired = internals.known_keys(cls)
        self.problems: list[str] = []

    def spell(self, overrides: Settings, existing: Settings, path: str) -> dict[str, object]:
        """Return `overrides` under the keys that take effect in `existing`, which messages call `path`."""
        spelled: dict[str, object] = {}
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

    def _keys(self, key: str, existing: Settings) -> list[str]:
        """Return every spelling that the trial has, so that none contradicts another, or else RLlib's."""
        names = spellings(key)
        present = [name for name in names if name in existing and name not in self.retired]
        # A name that this release does not read may still be in the config, where it does nothing.
        read = {internals.attribute(self.config, name) for name in present}
        official = [n for n in names if n in self.known and internals.attribute(self.config, n) not in read]
        return [*official, *present]

    def _value(self, key: str, value: object, old: object, where: str) -> object:
        """Return `value`, spelled in turn if the setting holds whole configs."""
        if not isinstance(value, Mapping):
            return value
        old = old if isinstance(old, Mapping) else {}
        if key == "evaluation_config":
            return self.spell(value, old, where)
        if key == "algorithm_config_overrides_per_module":
            return {m: self.spell(own, old.get(m, {}), f'{where}["{m}"]') for m, own in value.items()}
        return value

    def _refuse_fixed(self, key: str, value: object, existing: Settings, where: str) -> None:
        old = existing[key] if key in existing else self.config.get(key)
        reasons = (
            {where: internals.why_fixed(self.config, self._is_whole, key)} if _changes(old, value) else {}
        )
        if reasons and not reasons[where]:
            for subkey, item in _options(value).items():
                if _changes(_options(old).get(subkey), item):
                    reasons[f'{where}["{subkey}"]'] = internals.why_fixed(
                        self.config, self._is_whole, key, subkey
                    )
        self.problems.extend(
            f"{place} cannot change at a resume: {reason}. Launch a new experiment with warm_start() instead."
            for place, reason in reasons.items()
            if reason
        )


def _with_learner_gpus(config: AlgorithmConfig, overrides: Settings) -> Settings:
    """Make `num_gpus=0` mean "no GPU here", also where the learners' own setting has replaced it."""
    names = spellings("num_gpus_per_learner")
    if internals.has_gpu_learners(config) and overrides.get("num_gpus") == 0 and not overrides.keys() & names:
        return {**overrides, names[0]: 0}
    return overrides


def _without_effect(config: AlgorithmConfig, overrides: Settings) -> Iterator[str]:
    if not is_new_stack(config):
        return
    given = {spellings(key)[0]: value for key, value in overrides.items()}
    if given.get("num_gpus") and "num_gpus_per_learner" not in given:
        yield 'config["num_gpus"] does nothing on the new API stack. Give "num_gpus_per_learner".'
    per_learner = "train_batch_size_per_learner"
    if "train_batch_size" in given and per_learner not in given and internals.has_learner_batch(config):
        yield f'config["train_batch_size"] does nothing, as the trial sets "{per_learner}". Give that.'
    if given.get("num_env_runners") == 0 and not config.get("create_local_env_runner", True):
        yield (
            'config["num_env_runners"] cannot become 0 in a trial with create_local_env_runner=False: '
            "a local env runner would not get the checkpoint's connector state. Give 1 or more."
        )


def _objection(cls: type[Algorithm], settings: Settings) -> str | None:
    try:
        build_config(cls, settings).validate()
    except Exception as error:
        return str(error) or type(error).__name__
    return None


def pin(overrides: Settings) -> None:
    """Keep checkpoints that this process restores from undoing `overrides`, which its config has already."""
    _pinned.clear()
    _pinned.update({name: value for key, value in overrides.items() for name in spellings(key)})
    if overrides:
        _install()


@cache
def _install() -> None:
    patch_on_import(internals.SET_POLICY_STATE, _keeping_the_policys_settings)
    patch_on_import(SET_WORKER_STATE, _overriding_added_policies)


def _keeping_the_policys_settings(original: Function) -> Function:
    def set_state(policy: Policy, state: object) -> None:
        # From the policy and not from the overrides: its own spec may overrule the algorithm's config.
        kept = {key: policy.config[key] for key in _pinned if key in policy.config}
        original(policy, state)
        if kept:
            policy.config = {**policy.config, **kept}

    return set_state


def _overriding_added_policies(original: Function) -> Function:
    """Pin the policies that were added during training too, whose config comes from the checkpoint."""

    def set_state(worker: RolloutWorker, state: object) -> None:
        for spec in internals.specs_of_added_policies(worker, _options(state)):
            present = {key: value for key, value in _pinned.items() if key in spec["config"]}
            spec["config"] = merged(spec["config"], present, Mapping)
        original(worker, state)

    return set_state


def _options(value: object) -> Mapping[str, Any]:
    """Return the entries of a dict, or of a dataclass such as `DefaultModelConfig`."""
    return value if isinstance(value, Mapping) else getattr(value, "__dict__", {})


def _changes(old: object, new: object) -> bool:
    return not _same(old, merged({"": old}, {"": new}, Mapping)[""])


def _same(a: object, b: object) -> bool:
    try:
        return a is b or bool(a == b)
    except ValueError:  # Arrays.
        return False
