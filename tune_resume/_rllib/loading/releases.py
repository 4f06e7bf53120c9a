"""Load a checkpoint under another minor release of Ray or Python: the same policy, or a refusal."""

import contextlib
import platform
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import ray

from tune_resume._common.wording import in_short, option
from tune_resume._environment.packages import check_opt_in, is_other_release, ways_left
from tune_resume._record.outages import PASSING
from tune_resume._rllib.hints import Algorithm, Policy, RLModule
from tune_resume._rllib.loading import acting, comparison, internals, samples
from tune_resume._rllib.loading.selection import SelectedCheckpoint
from tune_resume._rllib.release_internals import read_other_releases
from tune_resume.errors import IncompatibleRecord, MissingRegistration, ResumeError


@dataclass(frozen=True)
class Releases:
    """The releases that wrote a checkpoint. If they are this process's, every check passes at no cost."""

    selected: SelectedCheckpoint
    checkpoint: Path
    other_ray: str | None
    other_python: str | None
    episodes: dict[str, samples.Episode]
    needs_samples: bool

    @classmethod
    def of(cls, selected: SelectedCheckpoint, checkpoint: Path, allow_other_ray: bool) -> "Releases":
        needs_samples = not check_opt_in(allow_other_ray)
        stored = samples.read_samples(checkpoint)
        pairs = [(stored["ray"], stored["python"])] if stored else []
        for attempt in selected.attempts:
            pairs.append((attempt.software.packages.get("ray", ray.__version__), attempt.software.python))
        rays = (old for old, _ in pairs if is_other_release(old, ray.__version__))
        pythons = (old for _, old in pairs if is_other_release(old, platform.python_version()))
        episodes = stored["episodes"] if stored else {}
        return cls(selected, checkpoint, next(rays, None), next(pythons, None), episodes, needs_samples)

    @property
    def differ(self) -> bool:
        return bool(self.other_ray or self.other_python)

    @contextlib.contextmanager
    def loading(self, *policy_ids: str) -> Iterator[None]:
        """Surround the loading of some policies. Under other releases, a failure becomes a refusal."""
        if not self.differ:
            yield
            return
        unproved = [repr(name) for name in policy_ids if name not in self.episodes]
        if unproved and self.needs_samples:
            raise self.refusal(
                f"it has no samples to check {in_short(unproved)} against. To load it if its weights come "
                f"back, pass {option('allow_other_ray', True)}"
            )
        read_other_releases()
        try:
            yield
        except MissingRegistration as error:
            raise self.refusal(str(error).rstrip(".")) from error
        except (ResumeError, *PASSING):
            raise
        except Exception as error:
            raise self.refusal(f"it fails with {error!r}") from error

    def check_policy(self, policy: Policy | RLModule, folder: Path) -> None:
        """Refuse a policy that is not the one which was saved in `folder`."""
        if not self.differ:
            return
        if episode := self.episodes.get(folder.name):
            if samples.policy_differs(policy, episode):
                raise self.refusal(
                    f"{folder.name!r} gives other outputs for the inputs that are stored with it"
                )
        else:
            self._check_weights(comparison.differing_weights(policy, self.checkpoint, folder))

    def check_agent(self, policy: Policy | RLModule, policy_id: str) -> None:
        """Refuse a policy whose connectors do not do what they did."""
        episode = self.episodes.get(policy_id)
        if not self.differ or not episode:
            return
        agent = acting.agent_for(policy, self.checkpoint, policy_id, episode["agent_id"])
        if samples.agent_differs(agent, episode):
            raise self.refusal(f"the connectors around {policy_id!r} make it act otherwise than it did")

    def check_algorithm(self, algorithm: Algorithm) -> None:
        """Refuse an algorithm that has restored other weights, or whose policies make else of them."""
        if self.differ:
            self._check_weights(comparison.unrestored_weights(algorithm, self.checkpoint))
            for policy_id, folder in internals.policy_folders(self.checkpoint).items():
                if policy_id in self.episodes:
                    self.check_policy(internals.policy_in(algorithm, policy_id), folder)

    def _check_weights(self, differing: Iterator[str]) -> None:
        if names := in_short(differing, 3):
            raise self.refusal(f"RLlib has not restored the weights {names}")

    def refusal(self, cause: str) -> IncompatibleRecord:
        """Return the error for a checkpoint that does not load, with the ways that are left."""
        old = []
        new = []
        if self.other_ray:
            old.append(f"Ray {self.other_ray}")
            new.append(f"Ray {ray.__version__}")
        if self.other_python:
            old.append(f"Python {self.other_python}")
            new.append(f"Python {platform.python_version()}")
        return IncompatibleRecord(
            f"{self.selected.folder} is from {' and '.join(old)}, and is refused under {' and '.join(new)}: "
            f"{cause}.\n{ways_left(self.selected.experiment or 'PATH')}"
        )
