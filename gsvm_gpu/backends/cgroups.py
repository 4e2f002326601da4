"""The limits that Docker, SLURM or systemd set through Linux's control groups, of either version.

A limit may be on this process's own group or on any above it.
"""

import math
from contextlib import suppress
from functools import cache
from itertools import pairwise
from pathlib import Path, PurePosixPath

_MEMBERSHIP, _MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_NO_LIMIT = 2**60
_HELD = ("anon", "shmem", "total_rss", "total_shmem")  # Cached files give way, so do not count.


def _words(path: Path) -> list[str]:
    with suppress(OSError):
        return path.read_text(encoding="ascii").split()
    return []


def _groups(controller: str) -> list[Path]:
    """In a container only the upper folders may exist, the top one being the container's own."""
    folders = {_MOUNT, _MOUNT / controller}
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text(encoding="utf-8", errors="surrogateescape").splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                top = _MOUNT / controller if controllers else _MOUNT
                group = PurePosixPath(name.lstrip("/"))
                folders.update(top / each for each in (group, *group.parents))
    return sorted(folders)


@cache
def _memory_limits() -> dict[Path, int]:
    limits = {}
    for group in _groups("memory"):
        for word in _words(group / "memory.max") + _words(group / "memory.limit_in_bytes"):
            if word.isdigit() and int(word) < _NO_LIMIT:
                limits[group] = int(word)
    return limits


def memory_left(own_bytes: int) -> float:
    """The bytes that the tightest limit leaves, given what this process holds. It may be inf."""
    left = math.inf
    for group, limit in _memory_limits().items():
        words = _words(group / "memory.stat")
        held = sum(int(size) for name, size in pairwise(words) if name in _HELD)
        left = min(left, max(0, limit - max(held, own_bytes)))
    return left


@cache
def cpu_quota() -> int | None:
    """How many cores' time the process may use, rounded up, or None if that is not limited."""
    cores = []
    for group in _groups("cpu"):
        first_version = _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        match _words(group / "cpu.max") or first_version:
            case [quota, period] if quota.isdigit():  # No limit is "max" or -1.
                cores.append(math.ceil(int(quota) / int(period)))
    return min(cores, default=None)
