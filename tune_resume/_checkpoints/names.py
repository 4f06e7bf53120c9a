"""The names of a trial's checkpoint folders, and of the pieces that those share."""

import re

PIECES = "tune_resume_pieces"
BESIDE = f"../{PIECES}/"  # how a piece's name begins among the checksums of a checkpoint's files


def index_of(path: str) -> int:
    """Return the number of a checkpoint's folder, and -1 for anything else."""
    match = re.fullmatch(r"checkpoint_(\d{6,})", path.rpartition("/")[2])
    return int(match[1]) if match else -1


def folder_name(index: int) -> str:
    """Return the name of the folder of the checkpoint with this number."""
    return f"checkpoint_{index:06d}"


def piece_name(index: int, label: str) -> str:
    """Return the name of a piece that the checkpoint with this number writes."""
    return f"{index:06d}-{label}"


def generators_piece(index: int) -> str:
    """Return the name of the piece in which format 2 has a class trainable's global generators."""
    return piece_name(index, "generators")


def variables_piece(index: int) -> str:
    """Return the name of the piece with the state of a function or a class, beside its own checkpoint."""
    return piece_name(index, "variables")


def pass_end_piece(index: int) -> str:
    """Return the name of the piece with a function's state at the end of the pass in which it saved."""
    return piece_name(index, "pass-end")


def manifest_piece(index: int) -> str:
    """Return the name of the manifest of a function's checkpoint, whose folder is the function's own."""
    return piece_name(index, "manifest")


def given_up_mark(index: int) -> str:
    """Return the name of the empty file which says that a checkpoint has given up its large parts."""
    return piece_name(index, "given-up")


def own_pieces(index: int) -> tuple[str, ...]:
    """Return the names of the files that a checkpoint may have beside it, and that no other one shares."""
    namers = generators_piece, variables_piece, pass_end_piece, manifest_piece, given_up_mark
    return tuple(name_of(index) for name_of in namers)


def is_shared(piece: str) -> bool:
    """Tell whether later checkpoints may need a piece, besides the one that wrote it."""
    writer = writer_of(piece)
    return writer >= 0 and piece not in own_pieces(writer)


def writer_of(piece: str) -> int:
    """Return the number of the checkpoint that wrote a piece, and -1 for anything else."""
    return index_of(f"checkpoint_{piece.rpartition('/')[2].partition('-')[0]}")
