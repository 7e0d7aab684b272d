"""Whatever befalls the compile cache costs a recompile, and no more."""

import errno
import shutil
from pathlib import Path

import numba
import pytest

from pyrocount.kernels.compiling import cached


def compile_afresh(compiler):
    """The result of a call, and whether its code came from the disk, as in a new process."""

    def triple(x):
        return 3 * x

    compiled = cached(compiler, numba.int64(numba.int64))(triple)
    if compiler is numba.cfunc:
        return compiled.ctypes(5), compiled.cache_hits == 1
    return compiled(5), bool(compiled.stats.cache_hits)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))  # numba rereads it as it compiles
    return tmp_path


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :]


@pytest.mark.parametrize("compiler", [numba.njit, numba.cfunc])
def test_a_damaged_file_is_compiled_again_and_replaced(compiler, folder):
    assert compile_afresh(compiler) == (15, False)
    (file,) = (path for path in folder.rglob("*") if path.is_file())
    whole = file.read_bytes()
    cut = [whole[:size] for size in (0, 10, len(whole) // 2, -1)]
    flips = [flipped(whole, at) for at in range(0, len(whole), len(whole) // 4)]
    for content in (*cut, *flips, bytes(len(whole)), whole + whole):
        file.write_bytes(content)
        assert compile_afresh(compiler) == (15, False)
        assert compile_afresh(compiler) == (15, True)


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS, errno.EACCES, errno.EIO])
def test_a_disk_that_fails(code, folder, monkeypatch):
    def fail(*_):
        raise OSError(code, errno.errorcode[code])

    compile_afresh(numba.cfunc)
    for method in ("read_bytes", "write_bytes"):
        monkeypatch.setattr(Path, method, fail)
    assert compile_afresh(numba.cfunc) == (15, False)


def test_a_folder_that_is_lost_after_import(folder):
    halve = cached(numba.njit)(lambda x: x / 2)
    (own,) = folder.iterdir()
    shutil.rmtree(own)
    own.touch()
    assert halve(3) == 1.5


def test_signatures_share_no_file(folder):
    """So processes that compile different ones at once cannot swap their code."""

    def make():
        return cached(numba.njit)(lambda x: x + x)

    assert (make()(2), make()(0.25)) == (4, 0.5)
    first, second = (path for path in folder.rglob("*") if path.is_file())
    contents = first.read_bytes(), second.read_bytes()
    second.write_bytes(contents[0])
    first.write_bytes(contents[1])
    assert (make()(2), make()(0.25)) == (4, 0.5)
