"""Replacing a file so that no failure leaves half of it."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
from pathlib import Path

from filelock import BaseFileLock, FileLock

_DRAFTS = ".pyrocount-" + "[0-9a-f]" * 16
_NO_LOCK = OSError, NotImplementedError  # another process has it, or the file system has none


def replace_file(path: Path, *parts: bytes | memoryview) -> None:
    """Write a draft beside the target and rename it. A lock marks the draft's writer as alive."""
    _require_writable(path)
    _clear_abandoned(path.parent)
    draft = path.with_name(f".pyrocount-{secrets.token_hex(8)}.tmp")
    lock = FileLock(draft.with_suffix(".lock"))
    try:
        with contextlib.suppress(*_NO_LOCK):
            lock.acquire(timeout=1)
        with open(draft, "xb") as file:
            if path.is_file():
                shutil.copymode(path, draft)
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        _discard(draft, lock)


def _require_writable(path: Path) -> None:
    """A rename would replace anything, whatever its permissions."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {str(path.parent)!r}. Create it first.")
    if path.exists() and not path.is_file():
        raise FileExistsError(f"{str(path)!r} is a folder or a device. Give the name of a file.")
    for target in filter(Path.exists, (path, path.parent)):
        if not (os.access(target, os.W_OK) and (target.is_dir() or target.stat().st_mode & 0o222)):
            raise PermissionError(
                f"{str(target)!r} is read-only. Save elsewhere, or make it writable."
            )


def _clear_abandoned(folder: Path) -> None:
    for left in folder.glob(f"{_DRAFTS}.*"):
        if left.suffix in (".tmp", ".lock"):
            lock = FileLock(left.with_suffix(".lock"))
            with contextlib.suppress(*_NO_LOCK):
                lock.acquire(timeout=0)
                _discard(left.with_suffix(".tmp"), lock)


def _discard(draft: Path, lock: BaseFileLock) -> None:
    with contextlib.suppress(OSError):
        draft.unlink()
    lock.release()
    with contextlib.suppress(OSError):
        os.unlink(lock.lock_file)
