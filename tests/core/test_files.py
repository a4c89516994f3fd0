import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelscope.core.errors import InputError
from kernelscope.core.files import open_text


@given(
    lines=st.lists(st.text("abc é=,", min_size=1)),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    ending=st.sampled_from(["\n", "\r\n"]),
    pack=st.sampled_from([bytes, gzip.compress]),
)
def test_text_reads_alike_however_it_was_saved(tmp_path, lines, encoding, ending, pack):
    (tmp_path / "f").write_bytes(pack("".join(line + ending for line in lines).encode(encoding)))
    with open_text(tmp_path / "f") as stream:
        assert list(stream) == [line + "\n" for line in lines]


def test_truncated_gzip_is_named(tmp_path):
    (tmp_path / "f").write_bytes(gzip.compress(b"x" * 1000)[:-9])
    with pytest.raises(InputError, match="truncated gzip"), open_text(tmp_path / "f") as stream:
        stream.read()
