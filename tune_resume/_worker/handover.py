"""What the driver and a resumed trial tell each other, until the trial's first result."""

import json
from dataclasses import asdict, dataclass, field

from tune_resume._ray.hook import ClusterKV


@dataclass(frozen=True)
class Earlier:
    """What Tune had of a trial at the interruption."""

    iteration: int = 0  # of the checkpoint that Tune restores, if there is one
    standing: int = 0  # how many rows lead up to that checkpoint
    rows: int = 0  # with those after it
    train_checkpoints: dict[str, int] = field(default_factory=dict)  # path -> how many rows lead up to it


@dataclass(frozen=True)
class Onset:
    """Where a trial goes on from, as far as its actor knows."""

    rows: int | None = None  # how many of the earlier rows come before its first result
    skipped: int = 0  # steps that it has taken since the last of them
    fault: str = ""  # why it does not go on from a checkpoint, as the rest of a sentence that names it
    advice: str = ""


@dataclass(frozen=True)
class Handover:
    """Keeps the `Earlier` and the `Onset` of one trial in the `ClusterKV`."""

    kv: ClusterKV
    trial_id: str

    def open(self, earlier: Earlier) -> None:
        """Tell the trial, from the driver, what Tune had of it."""
        self.kv.put(f"earlier/{self.trial_id}", json.dumps(asdict(earlier)))

    def earlier(self) -> Earlier | None:
        """Return what Tune had, or None if the trial had no results or has reported since."""
        text = self.kv.get(f"earlier/{self.trial_id}")
        return Earlier(**json.loads(text)) if text else None

    def tell(self, onset: Onset) -> None:
        """Tell the driver, from the trial's actor, where the trial goes on from."""
        self.kv.put(f"onset/{self.trial_id}", json.dumps(asdict(onset)))

    def onset(self) -> Onset:
        return Onset(**json.loads(self.kv.get(f"onset/{self.trial_id}") or "{}"))

    def close(self) -> Onset:
        """End the exchange at the trial's first result, and return what its actor has said."""
        self.kv.remove(f"earlier/{self.trial_id}")
        return self.onset()
