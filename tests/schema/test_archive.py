import numpy as np
import pytest

from ocgl.schema import archive
from ocgl.schema.errors import Refused

RECORDS = dict(zip(archive.record_names(np.array([1, 2**40]), np.array([0, 7])), [b"", b"abc"], strict=True))
_writer = archive.ArchiveWriter()
FRAMES = [_writer.piece("state", b"a\nb"), _writer.records(RECORDS), _writer.end()]
FILE = archive.HEADER + b"".join(FRAMES)


def read(file, step=2**20):
    reader = archive.ArchiveReader()
    items = [item for start in range(0, len(file), step) for item in reader.feed(file[start : start + step])]
    reader.close()
    return items


@pytest.mark.parametrize("step", [1, 7, 1_000])
def test_a_file_reads_the_same_in_chunks_of_any_size(step):
    assert read(FILE, step) == [("state", b"a\nb"), RECORDS]


def test_a_file_cut_off_anywhere_is_refused():
    for size in range(len(FILE)):
        with pytest.raises(Refused, match="cut off"):
            read(FILE[:size])


def test_any_flipped_bit_is_refused():
    for place in range(len(FILE)):
        for bit in range(8):
            with pytest.raises(Refused):
                read(FILE[:place] + bytes([FILE[place] ^ 1 << bit]) + FILE[place + 1 :])


@pytest.mark.parametrize("frames", [FRAMES[1:], [FRAMES[0], *FRAMES], [*FRAMES, FRAMES[0]], [*FRAMES, b"x"]])
def test_a_missing_or_extra_frame_is_refused(frames):
    with pytest.raises(Refused):
        read(archive.HEADER + b"".join(frames))


def test_a_newer_format_is_refused():
    with pytest.raises(Refused, match="upgrade ocgl"):
        read(archive.MAGIC + (archive.FORMAT + 1).to_bytes(4, "little") + b"".join(FRAMES))
