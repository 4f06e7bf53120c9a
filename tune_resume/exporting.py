"""`export_agent`: a trained agent as one file that needs no Ray."""

import importlib.metadata
import importlib.util
import os
import tempfile
from pathlib import Path
from typing import Literal

from pyarrow.fs import FileSystem

from tune_resume._rllib.loading.building import built_agent
from tune_resume._rllib.loading.selection import SelectedCheckpoint, select
from tune_resume.errors import ResumeError


def export_agent(
    path: str | os.PathLike[str],
    file: str | os.PathLike[str],
    policy_id: str | None = None,
    *,
    agent_id: object = None,
    observations: Literal["bare", "wrapped"] | None = None,
    launch: int | None = None,
    trial: str | None = None,
    checkpoint: str | int = "latest",
    metric: str | None = None,
    mode: str | None = None,
    allow_other_ray: bool = False,
    storage_filesystem: FileSystem | None = None,
) -> None:
    """Write one ONNX file that acts as the agent of `load_agent` does, and needs only an ONNX runtime.

    The file is written only after it has given the agent's actions in 8 episodes of 64 made-up steps. A
    choice must be the same, and a number may differ by 0.0001 plus 0.0001 times its size.

    Example:
        ```python
        export_agent("~/ray_results/exp", "agent.onnx", trial="best")
        ```

    Args:
        path: An experiment, a trial's folder or a checkpoint's folder, as a local path or a URI.
        file: The local file to write. Its name ends with `.onnx`. An existing one is replaced.
        policy_id: As for `load_agent`.
        agent_id: As for `load_agent`.
        observations: As for `load_agent`. By default the file holds a `NormalizeObservation`, and so takes
            the bare env's observations.
        launch: As for `load_agent`.
        trial: As for `load_agent`.
        checkpoint: As for `load_agent`.
        metric: As for `load_agent`.
        mode: As for `load_agent`.
        allow_other_ray: As for `load_agent`.
        storage_filesystem: The `pyarrow.fs` filesystem that `path` is on.

    Raises:
        ResumeError: As `load_agent` does, and if a wrapper, a connector or a layer cannot be exported, or the
            file would act otherwise than the agent.
    """
    target = Path(file).expanduser()
    if target.suffix.lower() != ".onnx":
        raise ResumeError(f"{str(file)!r} is no name for the exported file. End it with .onnx.")
    if not target.parent.is_dir():
        raise ResumeError(
            f"Cannot write {file}: {target.parent} is no local folder. Make it, or choose another."
        )
    if missing := [
        name for name in ("onnx", "onnxscript", "onnxruntime") if not importlib.util.find_spec(name)
    ]:
        raise ResumeError(
            f"An export needs {', '.join(missing)}. Install the extra with: pip install 'tune-resume[onnx]'"
        )

    selected = select(path, trial, checkpoint, metric, mode, storage_filesystem, launch)
    with built_agent(selected, policy_id, agent_id, observations, allow_other_ray) as (agent, policy_id):
        if agent.policy.framework != "torch":
            raise ResumeError(f"{selected.folder} is not exported: it does not use torch. Use load_agent().")
        from tune_resume._rllib.export.file import file_of
        from tune_resume._rllib.export.graph import NotExportable

        try:
            data = file_of(agent, _origin(selected, policy_id))
        except NotExportable as error:
            advice = "Change that part, or act through load_agent()."
            raise ResumeError(f"{selected.folder} is not exported: {error}. {advice}") from error
    _write(target, data)


def _origin(selected: SelectedCheckpoint, policy_id: str) -> dict[str, object]:
    """Say where an agent came from, without the paths of this machine."""
    return {
        "experiment": selected.experiment and selected.experiment.name,
        "trial": selected.experiment and selected.folder.parent.name,
        "checkpoint": selected.folder.name,
        "policy": policy_id,
        "exported_with": {name: importlib.metadata.version(name) for name in ("tune-resume", "ray", "torch")},
    }


def _write(target: Path, data: bytes) -> None:
    try:
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            Path(folder, target.name).write_bytes(data)
            Path(folder, target.name).replace(target)
    except OSError as error:
        raise ResumeError(f"Cannot write {target}: {error.strerror}. Choose another file.") from error
