"""Compiled code on disk, where damage or a failed write costs a recompile and nothing more.

numba's own files have no checksum, so it runs damaged machine code, and processes that compile
at once can pair one signature in its index with the code of another. Here a signature has a file
of its own, which starts with a digest of the rest.
"""

from __future__ import annotations

import contextlib
import hashlib
import pickle
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import caching, serialize

_SEAL_SIZE = 16


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:_SEAL_SIZE]


def disk_cache(function: Any) -> Any:
    """A cache for the function in the folder that numba picks, if any is writable."""
    try:
        return _Cache(function)
    except RuntimeError as error:
        if "no locator available" not in str(error):
            raise
        return caching.NullCache()


class _Cache(caching.FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        identity = self._impl.filename_base, numba.__version__, llvmlite.__version__
        self._cache_file: Any = _Files(
            Path(self.cache_path), function.__name__.strip("<>"), identity
        )

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with contextlib.suppress(OSError):
            return super().load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(sig, data)


class _Files:
    """A function's entries. One that is only partly written fails its digest, so none is locked."""

    def __init__(self, folder: Path, name: str, identity: tuple[str, ...]) -> None:
        self.folder, self.name, self.identity = folder, name, identity

    def _path(self, key: Any) -> Path:
        return self.folder / f"{self.name}-{digest(repr((self.identity, key)).encode())}.nbc"

    def load(self, key: Any) -> Any:
        content = self._path(key).read_bytes()
        seal, entry = content[:_SEAL_SIZE], content[_SEAL_SIZE:]
        if seal != digest(entry).encode():
            return None
        saved_key, code = pickle.loads(entry)
        return code if saved_key == key else None  # two types may print alike

    def save(self, key: Any, code: Any) -> None:
        entry, path = serialize.dumps((key, code)), self._path(key)
        path.unlink(missing_ok=True)  # another process may still be writing it
        path.write_bytes(digest(entry).encode() + entry)
