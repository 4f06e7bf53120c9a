"""Draw the README's picture from three real runs: python -m benchmarks.curves"""

import contextlib
import tempfile
from pathlib import Path

from matplotlib import pyplot

from tests.isolation import isolated
from tests.lab import CHECKOUT, Lab, json_lines

PROGRAM = Path(__file__).parent / "programs/curriculum.py"
KILLED_IN = 23
RESUME = "from driver import *; import tune_resume; start(); tune_resume.safe_restore(EXP).fit()"


def curve(folder: Path, launch: str, is_killed: bool) -> dict[int, float]:
    """Return the mean return of each iteration. Where the log has one twice, the later counts."""
    with contextlib.closing(Lab(folder)) as lab:
        if is_killed:
            (hold := folder / f"hold-{KILLED_IN}").touch()
            job = lab.start(PROGRAM, launch)
            job.wait_until((folder / "waiting").exists)
            job.kill()
            hold.unlink()
        if is_killed and launch == "recorded":
            lab.run_elsewhere(RESUME)
        else:
            lab.run(PROGRAM, "plain-resume" if is_killed else launch)
        [log] = lab.experiment.glob("*/result.json")
    return {row["training_iteration"]: row["env_runners"]["episode_return_mean"] for row in json_lines(log)}


def main() -> None:
    with isolated(), tempfile.TemporaryDirectory() as root:
        whole = curve(Path(root, "whole"), "plain", is_killed=False)
        plain = curve(Path(root, "plain"), "plain", is_killed=True)
        ours = curve(Path(root, "ours"), "recorded", is_killed=True)
    print(f"The same as the uninterrupted run: plain Ray {plain == whole}, tune_resume {ours == whole}")
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 11})
    figure, axes = pyplot.subplots(figsize=(7.5, 3.4), layout="constrained")
    axes.plot(*zip(*sorted(whole.items()), strict=True), color="#c8c8c8", linewidth=7, label="Uninterrupted")
    axes.plot(
        *zip(*sorted(plain.items()), strict=True), "--", color="#d55e00", label="Resumed by Tuner.restore"
    )
    axes.plot(*zip(*sorted(ours.items()), strict=True), color="#0072b2", label="Resumed by safe_restore")
    axes.axvline(KILLED_IN, color="#555555", linewidth=0.8)
    axes.annotate("kill -9", (KILLED_IN + 0.4, 0.95), xycoords=("data", "axes fraction"))
    axes.set(xlabel="Iteration", ylabel="Mean return", title="PPO on an env with a curriculum")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left")
    figure.savefig(CHECKOUT / "docs/curves.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
