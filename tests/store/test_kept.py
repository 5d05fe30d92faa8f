import hashlib
import random

import pytest
import zstandard

from tracker.store import kept


@pytest.mark.parametrize("chunks", [0, 0.5, 1, 2, 3.25])
def test_a_copy_gives_back_every_byte_to_us_and_to_zstandard(store, tmp_path, chunks):
    content = random.Random(0).randbytes(int(chunks * kept.CHUNK_BYTES / 2)).hex().encode()
    original = tmp_path / "original"
    original.write_bytes(content)

    copy = kept.make_copy(original, tmp_path)

    assert copy.sha256 == hashlib.sha256(content).hexdigest()
    assert b"".join(copy.chunks(store.layout)) == content
    assert zstandard.open(copy.staged[copy.sha256]).read() == content


def test_a_copy_that_is_cut_between_two_frames_is_damaged(tmp_path):
    original = tmp_path / "original"
    original.write_bytes(bytes(2 * kept.CHUNK_BYTES))
    copy = kept.make_copy(original, tmp_path)
    location = copy.staged[copy.sha256]
    assert kept.is_intact(location, copy.sha256)

    packed = location.read_bytes()
    location.write_bytes(packed[: packed.rindex(zstandard.FRAME_HEADER)])

    assert not kept.is_intact(location, copy.sha256)


def test_the_copy_of_an_empty_file_is_a_zstd_frame(tmp_path):
    (original := tmp_path / "original").touch()

    copy = kept.make_copy(original, tmp_path)

    assert zstandard.decompress(copy.staged[copy.sha256].read_bytes()) == b""
