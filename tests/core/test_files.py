import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelscope.core.errors import InputError
from kernelscope.core.files import atomic_path, check_replaceable, open_text, write_atomic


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


def test_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    def interrupted():
        with atomic_path(tmp_path / "f") as draft:
            draft.write_text("new")
            raise KeyboardInterrupt

    write_atomic(tmp_path / "f", "old")
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_folder_is_replaced_whole(tmp_path):
    for name in ("first", "second"):
        with atomic_path(tmp_path / "d") as draft:
            write_atomic(draft / name, "")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["d", "second"]


def test_foreign_folder_is_not_replaced(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(InputError, match="is not a capture"):
        check_replaceable(tmp_path, "capture.json", "capture")
