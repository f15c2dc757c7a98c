"""The limits that Linux's control groups put on this process: a container's, a Slurm job's."""

import math
from collections.abc import Iterator
from pathlib import Path

_ROOT = Path("/sys/fs/cgroup")


def _words(file: Path) -> list[str]:
    try:
        return file.read_text().split()
    except OSError:  # this group, or this system, has no such file
        return []


def _folders(controller: str) -> Iterator[Path]:
    """Those of the process's group and of its ancestors, any of which may set a limit."""
    yield from (_ROOT, _ROOT / controller)  # a container may see its own group as the root
    for entry in _words(Path("/proc/self/cgroup")):
        controllers, _, group = entry.partition(":")[2].partition(":")
        if controllers == "" or controller in controllers.split(","):  # version 2, version 1
            path = Path(group.lstrip("/"))
            yield from (_ROOT / controllers / part for part in (path, *path.parents))


def memory_limits() -> Iterator[int]:
    """In bytes."""
    for folder in _folders("memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            yield from (int(word) for word in _words(folder / name) if word.isdecimal())


def cpu_limits() -> Iterator[int]:
    """In cores, rounded up. Such a limit does not show in the process's affinity."""
    for folder in _folders("cpu"):
        first = _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        match _words(folder / "cpu.max") or first:
            case [quota, period] if quota.isdecimal():
                yield math.ceil(int(quota) / int(period))
