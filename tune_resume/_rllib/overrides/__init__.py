"""Change the config of an RLlib algorithm that is restored.

RLlib silently ignores a key that it does not read, and a checkpoint silently undoes some changes. So
`translate` spells each override as the installed release reads it, and refuses those that would have no
effect. On the old API stack a checkpoint also restores each policy's config, and `pin` keeps the overrides in
force there. Importing this package does not load RLlib.
"""

from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import Any

from tune_resume._common.nested import DROPPED, merged
from tune_resume._ray.patches import Function, around, patch_on_import
from tune_resume._rllib.hints import Algorithm, AlgorithmConfig, Policy, RolloutWorker
from tune_resume._rllib.internals import SET_WORKER_STATE, build_config, is_new_stack, spellings
from tune_resume._rllib.overrides import internals
from tune_resume.errors import ResumeError, did_you_mean

Settings = Mapping[str, object]

# Global because the patches are: they last as long as the process, which runs one algorithm at a time.
_pinned: dict[str, object] = {}


def translate(
    cls: type[Algorithm], trial_config: Settings, overrides: Settings, is_whole: bool = True
) -> dict[str, Any]:
    """Return `overrides` under the keys that take effect in `trial_config`. Refuse any without effect.

    `is_whole` says whether the checkpoints that will be restored carry the whole state.
    """
    translator = _Translator(cls, trial_config, is_whole)
    translated = translator.spell(_with_learner_gpus(translator.config, overrides), trial_config, "config")
    problems = [*translator.problems, *_without_effect(translator.config, overrides)]
    if problems:
        raise ResumeError(*problems)

    objection = _objection(cls, merged(trial_config, translated, Mapping))
    # Away from a worker, RLlib may object to the unchanged config too.
    if objection and not _objection(cls, trial_config):
        raise ResumeError(f"RLlib refuses the changed config: {objection}")
    return translated


class _Translator:
    """Spells overrides as this release and this trial do, and collects the problems with them."""

    def __init__(self, cls: type[Algorithm], trial_config: Settings, is_whole: bool) -> None:
        self.config = build_config(cls, trial_config)
        self._why_fixed = partial(internals.why_fixed, self.config, is_whole)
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
            if keys[0] in spelled and not is_same(spelled[keys[0]], value):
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
        known = [name for name in names if name in self.known]
        return [name for name in known if internals.attribute(self.config, name) not in read] + present

    def _value(self, key: str, value: object, old: object, where: str) -> object:
        """Return `value`, spelled in turn if the setting holds whole configs."""
        if not isinstance(value, Mapping):
            return value
        if not isinstance(old, Mapping):
            old = {}
        if key == "evaluation_config":
            return self.spell(value, old, where)
        if key == "algorithm_config_overrides_per_module":
            return {
                module: self.spell(settings, old.get(module, {}), f'{where}["{module}"]')
                for module, settings in value.items()
            }
        return value

    def _refuse_fixed(self, key: str, value: object, existing: Settings, where: str) -> None:
        """Add a problem if the checkpoint decides the setting, or an option in it that the value changes."""
        old = existing[key] if key in existing else self.config.get(key)
        if not _changes(old, value):
            return

        reasons = {where: self._why_fixed(key)}
        if not reasons[where]:
            for subkey, item in _options(value).items():
                if _changes(_options(old).get(subkey), item):
                    reasons[f'{where}["{subkey}"]'] = self._why_fixed(key, subkey)
        self.problems += [
            f"{place} cannot change at a resume: {reason}. Launch a new experiment with warm_start() instead."
            for place, reason in reasons.items()
            if reason
        ]


def _with_learner_gpus(config: AlgorithmConfig, overrides: Settings) -> Settings:
    """Make `num_gpus=0` mean "no GPU here", also where the learners' own setting has replaced it."""
    names = spellings("num_gpus_per_learner")
    if internals.has_gpu_learners(config) and overrides.get("num_gpus") == 0 and not overrides.keys() & names:
        return {**overrides, names[0]: 0}
    return overrides


def _without_effect(config: AlgorithmConfig, overrides: Settings) -> Iterator[str]:
    """Yield a problem for each override that the new API stack would accept and then ignore."""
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
    """Return what RLlib's own validation says against the settings, if anything."""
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
    if dropped := {key for key, value in overrides.items() if value is DROPPED}:
        patch_on_import(internals.UPDATE_CONFIG, around(partial(_update_without, dropped)))


@cache
def _install() -> None:
    patch_on_import(internals.SET_POLICY_STATE, around(_set_policy_state))
    patch_on_import(SET_WORKER_STATE, around(_set_worker_state))


def _update_without(
    keys: set[str], original: Function, config: AlgorithmConfig, config_dict: Settings
) -> object:
    """Leave out the old defaults that this release rejects. The old stack reads a checkpoint's config too."""
    return original(config, {key: value for key, value in config_dict.items() if key not in keys})


def _set_policy_state(original: Function, policy: Policy, state: object) -> None:
    """Restore a policy, but keep its current values of the pinned settings."""
    # From the policy and not from the overrides: its own spec may overrule the algorithm's config.
    kept = {key: policy.config[key] for key in _pinned if key in policy.config}
    original(policy, state)
    if kept:
        policy.config = {**policy.config, **kept}


def _set_worker_state(original: Function, worker: RolloutWorker, state: object) -> None:
    """Pin the policies that were added during training too, whose config comes from the checkpoint."""
    for spec in internals.specs_of_added_policies(worker, _options(state)):
        present = {key: value for key, value in _pinned.items() if key in spec["config"]}
        spec["config"] = merged(spec["config"], present, Mapping)
    original(worker, state)


def _options(value: object) -> Mapping[str, Any]:
    """Return the entries of a dict, or of a dataclass such as `DefaultModelConfig`."""
    return value if isinstance(value, Mapping) else getattr(value, "__dict__", {})


def _changes(old: object, new: object) -> bool:
    """Tell whether merging `new` into `old` changes anything."""
    return not is_same(old, merged({"": old}, {"": new}, Mapping)[""])


def is_same(first: object, second: object) -> bool:
    """Tell whether two values of a setting are equal."""
    try:
        return first is second or bool(first == second)
    except ValueError:  # Arrays.
        return False
