"""The members of Ray's objects that we use outside this folder. Ray's classes differ between releases."""

from typing import Any, Protocol


class Checkpoint(Protocol):
    """`ray.tune.Checkpoint`."""

    path: str
    filesystem: Any


class TrainingResult(Protocol):
    """A checkpoint with the metrics that it was saved at."""

    checkpoint: Checkpoint | None
    metrics: dict[str, Any]


class RunMetadata(Protocol):
    """What Tune remembers of a trial's results and errors."""

    last_result: dict[str, Any]
    last_result_time: float
    metric_analysis: dict[str, object]
    metric_n_steps: dict[str, object]
    num_failures: int
    error_filename: str
    pickled_error_filename: str


class Storage(Protocol):
    """Where a trial writes."""

    current_checkpoint_index: int
    trial_dir_name: str


class Trial(Protocol):
    """`ray.tune.experiment.Trial`."""

    trial_id: str
    trainable_name: str
    experiment_tag: str
    status: str
    config: dict[str, Any]
    evaluated_params: dict[str, object]
    stopping_criterion: dict[str, float]
    relative_logdir: str
    local_path: str
    error_file: str
    pickled_error_file: str
    restore_path: str | None
    checkpoint: "Checkpoint | None"
    last_result: dict[str, Any]
    checkpoint_freq: int
    is_saving: bool
    latest_checkpoint_result: TrainingResult | None
    run_metadata: RunMetadata
    storage: Storage
    placement_group_factory: Any

    def is_finished(self) -> bool: ...
    def resolve_config_placeholders(self, resolvers: object) -> None: ...
    def update_resources(self, resources: object) -> None: ...
    def create_placement_group_factory(self) -> None: ...
    def init_local_path(self) -> None: ...
    def get_trainable_cls(self) -> type: ...
    def update_last_result(self, result: dict[str, Any]) -> None: ...
