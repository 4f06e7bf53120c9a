from tune_resume._run.history import _continue_csv, _keep_staged  # noqa: F401
