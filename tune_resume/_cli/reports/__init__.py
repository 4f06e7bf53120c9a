"""The facts that `status`, `doctor` and `clean` show, apart from how they are printed.

A report is a frozen dataclass whose fields are the keys of the command's `--json`, so the text and the JSON
cannot disagree. Reports are built from JSON files and listings: they import no Ray and unpickle nothing.
"""
