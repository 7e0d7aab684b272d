"""A save's draft, when its writer is alive, is killed or may not write."""

import os
import subprocess
import sys

import filelock
import pytest

from pyrocount.results import files
from pyrocount.results.files import replace_file

STALLED_WRITER = """
import os, pathlib, runpy, sys
os.fsync = lambda _: (print(flush=True), input())
runpy.run_path(sys.argv[1])["replace_file"](pathlib.Path(sys.argv[2]), b"theirs")
"""


def stalled_writer(path):
    command = [sys.executable, "-c", STALLED_WRITER, files.__file__, path]
    writer = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert writer.stdout.readline()
    return writer


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_later_save_clears_what_a_killed_one_left_but_not_a_live_one_s(tmp_path):
    (tmp_path / ".pyrocount-notes.tmp").write_bytes(b"mine")
    live, killed = stalled_writer(tmp_path / "live.nc"), stalled_writer(tmp_path / "killed.nc")
    killed.kill()
    killed.communicate()
    assert len(list(tmp_path.glob("*.tmp"))) == 3
    replace_file(tmp_path / "fit.nc", b"our", b"s")
    live.communicate(b"\n")
    assert contents(tmp_path) == {
        "fit.nc": b"ours",
        "live.nc": b"theirs",
        ".pyrocount-notes.tmp": b"mine",
    }


def test_a_read_only_file_or_a_folder_is_not_replaced(tmp_path):
    file = tmp_path / "fit.nc"
    file.write_bytes(b"old")
    file.chmod(0o444)
    with pytest.raises(PermissionError, match=r"fit\.nc' is read-only"):
        replace_file(file, b"new")
    assert contents(tmp_path) == {"fit.nc": b"old"}
    with pytest.raises(FileExistsError, match="is a folder"):
        replace_file(tmp_path, b"new")


def test_a_file_system_without_locks(tmp_path, monkeypatch):
    def unsupported(*_, **__):
        raise NotImplementedError

    monkeypatch.setattr(filelock.FileLock, "acquire", unsupported)
    draft = tmp_path / f".pyrocount-{'0' * 16}.tmp"
    draft.touch()
    replace_file(tmp_path / "fit.nc", b"new")
    assert sorted(os.listdir(tmp_path)) == [draft.name, "fit.nc"]  # its writer may be alive
