import pytest

from kernelscope.core.atomic import atomic_path, write_atomic
from kernelscope.core.errors import InputError, KernelscopeError
from kernelscope.core.locks import lock
from kernelscope.core.outputs import Folder


def test_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    def interrupted():
        with atomic_path(tmp_path / "f") as draft:
            draft.write_text("new")
            raise KeyboardInterrupt

    write_atomic(tmp_path / "f", "old")
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("can_swap", [True, False])
def test_folder_is_replaced_whole(tmp_path, monkeypatch, can_swap):
    if not can_swap:
        monkeypatch.setattr("ctypes.CDLL", lambda name: None)
    for name in ("first", "second"):
        with atomic_path(tmp_path / "d") as draft:
            write_atomic(draft / name, "")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["d", "second"]


def test_foreign_folder_is_not_replaced(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(InputError, match="is not a capture"):
        Folder(tmp_path).check_kind("capture.json", "capture")


def test_a_write_that_ends_after_its_entry_in_the_ledger_is_no_edit(tmp_path, monkeypatch):
    folder = Folder(tmp_path)
    folder.write("f", "old")
    with monkeypatch.context() as patch:
        patch.setattr("pathlib.Path.replace", lambda *_: (tmp_path / "missing").stat())
        with pytest.raises(KernelscopeError):
            folder.write("f", "lost")
    folder.write("f", "new")
    assert [path.read_text() for path in tmp_path.glob("[!.]*")] == ["new"]


def test_a_held_lock_is_refused_and_a_tidy_one_leaves_nothing(tmp_path):
    path = tmp_path / "new/.lock"
    with lock(path, tidy=True), pytest.raises(InputError, match="busy"), lock(path, "busy"):
        pass
    assert not list(tmp_path.iterdir())
