"""The cache on disk: folders of checksummed entries that any number of processes may share.

Nothing here raises: a missing, damaged or unwritable entry only costs the time to build it.
"""

import contextlib
import functools
import hashlib
import os
import tempfile
import time
from pathlib import Path

import platformdirs

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_DEFAULT_MEGABYTES = 1024
_UNFINISHED = ".unfinished"
_ABANDONED_AFTER_SECONDS = 3600


def digest(*parts: str | bytes) -> str:
    """A key that differs whenever the sequence of parts does."""
    hashed = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        hashed.update(len(data).to_bytes(8, "little"))
        hashed.update(data)
    return hashed.hexdigest()


@functools.cache
def source_digest(path: Path) -> str:
    """A key for the text of a Python file, or of all those under a folder.

    It is read once: a file that is edited later is not the code that this process runs.
    """
    if not path.is_dir():
        return digest(path.read_bytes())
    inside = sorted(path.iterdir())
    return digest(*(source_digest(p) for p in inside if p.suffix == ".py" or _is_package(p)))


def _is_package(path: Path) -> bool:
    return not path.suffix and (path / "__init__.py").exists()


def _configured_limit() -> int:
    """In bytes. Zero turns the cache off."""
    try:
        return int(float(os.environ.get("QJIT_CACHE_MB", _DEFAULT_MEGABYTES)) * 2**20)
    except (ValueError, OverflowError):
        return _DEFAULT_MEGABYTES * 2**20


def _checksum(key: str, data: bytes) -> bytes:
    # The key takes part, so an entry that was moved to another name is not believed.
    return bytes.fromhex(digest(key, data))


def _is_ours(status: os.stat_result) -> bool:
    """Entries are machine code, so one that somebody else could have written is never loaded."""
    return status.st_uid == os.geteuid() and not status.st_mode & 0o022


class Store:
    """One folder of the cache. The entries that were used longest ago go first."""

    def __init__(self, name: str, least_limit: int = 0) -> None:
        self.name, self._least_limit = name, least_limit

    @property
    def limit(self) -> int:
        configured = _configured_limit()
        return max(configured, self._least_limit) if configured > 0 else 0

    @property
    def folder(self) -> Path:
        root = os.environ.get("QJIT_CACHE_DIR") or platformdirs.user_cache_dir("qjit")
        return Path(root, self.name)

    def read(self, key: str) -> bytes | None:
        if not self.limit:
            return None
        path = self.folder / key
        try:
            with path.open("rb") as file:
                if not _is_ours(os.fstat(file.fileno())):
                    return None
                checksum, data = file.read(_CHECKSUM_BYTES), file.read()
        except OSError:
            return None
        if checksum != _checksum(key, data):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return data

    def write(self, key: str, data: bytes) -> None:
        if len(data) + _CHECKSUM_BYTES > self.limit:
            return
        folder = self.folder
        with contextlib.suppress(OSError):
            folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.mkdir(mode=0o700, exist_ok=True)
            handle, unfinished = tempfile.mkstemp(_UNFINISHED, dir=folder)
            try:
                with os.fdopen(handle, "wb") as file:
                    file.write(_checksum(key, data))
                    file.write(data)
                os.replace(unfinished, folder / key)
            except BaseException:
                os.unlink(unfinished)
                raise
            # Listing a full folder takes longer than compiling a small program, so a write trims
            # with a chance, drawn from its key, such that about 2% of the limit comes in between.
            if int(digest(key)[:8], 16) / 2**32 < 50 * len(data) / self.limit:
                self._trim()

    def _trim(self) -> None:
        entries = []
        for entry in os.scandir(self.folder):
            with contextlib.suppress(OSError):  # another process may be trimming too
                status = entry.stat()
                if not entry.name.endswith(_UNFINISHED):
                    entries.append((status.st_mtime_ns, status.st_size, entry.path))
                elif time.time() - status.st_mtime > _ABANDONED_AFTER_SECONDS:
                    os.unlink(entry.path)
        room = self.limit
        for _, size, path in sorted(entries, reverse=True):
            room -= size
            if room < 0:
                with contextlib.suppress(OSError):
                    os.unlink(path)
