"""`history`: an experiment's results as one table."""

import operator
import os
from typing import Any

import pandas
from pyarrow.fs import FileSystem

from tune_resume._common.garbage import collected_rarely
from tune_resume._common.nested import flattened
from tune_resume._experiment.locate import find_experiment
from tune_resume._experiment.progress import Progress
from tune_resume._experiment.rows import Row
from tune_resume._experiment.trial import TrialState
from tune_resume._record.folder import malformed_as_damage, storage_errors
from tune_resume._results.decoding import decoded

_ROWS_AT_ONCE = 2000


def history(
    path: str | os.PathLike[str], storage_filesystem: FileSystem | None = None, *, launch: int | None = None
) -> pandas.DataFrame:
    """Return the results of all trials, whether the experiment is running, was killed or has finished.

    This starts no Ray, unpickles nothing and runs none of the experiment's code. So an object in a result or
    a config comes as text. Steps that a resume has rolled back are left out.

    Example:
        ```python
        results = history("~/ray_results/exp")
        print(results.groupby("config/lr")["loss"].min())
        ```

    Args:
        path: The experiment's folder or URI. It needs no record.
        storage_filesystem: The `pyarrow.fs` filesystem that `path` is on.
        launch: Which launch, counted from 1, if the folder has several. The default is the last to run.

    Returns:
        A row for each result, trial after trial. The columns are `trial_id`, the metrics, and the config that
        the step ran with. Nested keys are joined with slashes, as in `config/model/dim`.

    Raises:
        ExperimentNotFound: If `path` is not the folder of an experiment.
        ResumeError: If the experiment cannot be read.
    """
    folder = find_experiment(path, storage_filesystem)
    with collected_rarely(), storage_errors(folder), malformed_as_damage(folder):
        trials = Progress.read(folder, launch, verify=False).experiment.in_order()
        rows = [(trial, row) for trial in trials for row in trial.history]
        # In the journal's order, in which each of its files is read once.
        order = sorted(range(len(rows)), key=lambda index: rows[index][1].place)
        parts = [order[start : start + _ROWS_AT_ONCE] for start in range(0, len(order) or 1, _ROWS_AT_ONCE)]
        tables = [_table_of([rows[index] for index in part]).set_axis(part) for part in parts]
    table = pandas.concat(tables).sort_index(ignore_index=True).infer_objects()
    return table[sorted(table.columns, key=lambda name: name.startswith("config/"))]


def _table_of(rows: list[tuple[TrialState, Row]]) -> pandas.DataFrame:
    """Return the table of some rows, and free their values, which take ten times the room."""
    configs = [row.values.get("config") or trial.config for trial, row in rows]
    distinct = {id(config): config for config in configs}  # most rows share theirs with the row before
    flat = [flattened({"config": config} if config else {}) for config in distinct.values()]
    config_table = pandas.DataFrame(flat, index=list(distinct)).loc[list(map(id, configs))]

    table = pandas.DataFrame([_metrics_of(row) for _, row in rows])
    table = table.drop(columns=["trial_id", "config", *config_table.columns], errors="ignore")
    table = pandas.concat([table, config_table.reset_index(drop=True)], axis="columns")
    table.insert(0, "trial_id", [trial.id for trial, _ in rows])
    for _, row in rows:
        row.values = {}
    return table


def _metrics_of(row: Row) -> dict[str, Any]:
    """Return a row's values with flat keys. Most rows have no dict but their config, and need no copy."""
    values = row.values
    is_from_log = row.exact is None
    dicts = operator.countOf(map(type, values.values()), dict)
    if is_from_log or dicts > isinstance(values.get("config"), dict):
        return flattened(decoded(values | {"config": None}, mend=is_from_log))
    return values
