"""`history`: an experiment's results as one table."""

import os
from typing import Any

import pandas
from pyarrow.fs import FileSystem

from tune_resume._common.garbage import collected_rarely
from tune_resume._common.nested import flattened
from tune_resume._experiment.locate import find_experiment
from tune_resume._experiment.progress import Progress
from tune_resume._experiment.rows import Row
from tune_resume._record.folder import malformed_as_damage, storage_errors
from tune_resume._results.decoding import decoded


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
        trials = Progress.read(folder, launch).experiment.in_order()
        rows = [(trial, row) for trial in trials for row in trial.history]
        # In the journal's order, in which each of its files is read once.
        metrics = {row: _metrics_of(row) for _, row in sorted(rows, key=lambda pair: pair[1].place)}
        table = pandas.DataFrame([metrics[row] for _, row in rows])

        configs = [row.values.get("config") or trial.config for trial, row in rows]
        distinct = {id(config): config for config in configs}  # most rows share theirs with the row before
        flat = [flattened({"config": config} if config else {}) for config in distinct.values()]
        config_table = pandas.DataFrame(flat, index=list(distinct)).loc[list(map(id, configs))]

    replaced = ["trial_id", *config_table.columns]
    table = table.drop(columns=replaced, errors="ignore")
    table = pandas.concat([table, config_table.reset_index(drop=True)], axis="columns")
    table.insert(0, "trial_id", [trial.id for trial, _ in rows])
    return table


def _metrics_of(row: Row) -> dict[str, Any]:
    values = dict(row.values)
    values.pop("config", None)
    is_from_log = row.exact is None
    if is_from_log or dict in set(map(type, values.values())):
        return flattened(decoded(values, mend=is_from_log))
    return values
