"""Looks for the project of the script that calls it, as a launch does."""

from tune_resume._code import project
from tune_resume._record.blobs import Blobs
from tune_resume._record.folder import Folder


def capture(size_limit=None, **options):
    """The fields of the `Source` that would be recorded."""
    if size_limit:
        project.SIZE_LIMIT = size_limit
    return vars(project.capture_project(Blobs(Folder.at("/nowhere")), **options))
