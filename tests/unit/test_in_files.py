"""Arrays that a checkpoint's own files hold are found there, and are not stored again."""

import pickle

import numpy
import pytest

from tune_resume._record.folder import Folder
from tune_resume._state import chunks, in_files


class Collecting:
    def __init__(self):
        self.parts = []

    def put(self, parts):
        self.parts += parts
        return chunks.Stored([part.digest for part in parts], is_large=True)


def store(folder, array, earlier=()):
    parts = [chunks.part_of(b"a pickle"), chunks.part_of(array.tobytes())]
    others = Collecting()
    with in_files.sampled(folder, earlier) as files:
        writer = in_files.DeduplicatingWriter(others, files, {})
        writer.put(parts)
    return parts[1].digest, in_files.ChunksWithFiles({}, writer.in_files, Folder.at(folder)), others.parts


@pytest.mark.parametrize("seed", range(20))
def test_an_array_is_found_at_any_offset_and_of_any_size(tmp_path, seed):
    rng = numpy.random.default_rng(seed)
    array = rng.normal(size=rng.integers(1024, 50_000)).astype("f4")
    array[: rng.choice([0, 600])] = 0
    (tmp_path / "model").write_bytes(
        rng.bytes(rng.integers(5000)) + array.tobytes() + rng.bytes(rng.integers(99))
    )
    digest, found, stored_again = store(tmp_path, array)
    assert found[digest] == array.tobytes() and not stored_again


def test_an_array_that_differs_in_one_element_is_stored(tmp_path):
    array = numpy.random.default_rng(0).normal(size=10_000)
    (tmp_path / "model").write_bytes(pickle.dumps(array))
    array[7777] += 1
    earlier = in_files.Place(
        "model", (tmp_path / "model").read_bytes().index(array[:8].tobytes()), array.nbytes
    )
    digest, found, stored_again = store(tmp_path, array, [earlier])
    assert digest not in found and digest in [part.digest for part in stored_again]


def test_a_file_that_has_changed_since_is_named(tmp_path):
    array = numpy.random.default_rng(0).normal(size=10_000)
    numpy.save(tmp_path / "weights.npy", array)
    digest, found, _ = store(tmp_path, array)
    numpy.save(tmp_path / "weights.npy", array[:100])
    with pytest.raises(chunks.LostPiece, match=r"weights\.npy has changed"):
        found[digest]
