"""The memory limits that Linux sets on containers and batch jobs."""

import contextlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

_MEMBERSHIP, _MOUNTS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


class _Version(NamedTuple):
    """The files with a group's limit and what it uses, and the keys of the part of that which is only cached files."""

    limit: str
    used: str
    cached: tuple[str, ...]


_VERSION_1 = _Version("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file"))
_VERSION_2 = _Version("memory.max", "memory.current", ("active_file", "inactive_file"))


def room_in_cgroups() -> Iterator[int]:
    """The bytes left in this process's group and in each above it, where there is a limit."""
    for line in _read(_MEMBERSHIP).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        version, names = _VERSION_1 if controllers else _VERSION_2, PurePosixPath(group).parts[1:]
        # A container may be told the host's name for its group, although only the end of that path is mounted.
        mount = _MOUNTS / controllers
        below = next((names[first:] for first in range(len(names)) if mount.joinpath(*names[first:]).exists()), ())
        for depth in range(len(below) + 1):
            folder = mount.joinpath(*below[:depth])
            if (limit := _read(folder / version.limit)).isdigit():
                statistics = dict(entry.split() for entry in _read(folder / "memory.stat").splitlines())
                cached = sum(int(statistics.get(key, 0)) for key in version.cached)
                yield int(limit) - int(_read(folder / version.used) or 0) + cached


def _read(file: Path) -> str:
    """Nothing, if the system lacks or hides the file."""
    with contextlib.suppress(OSError):
        return file.read_text(errors="surrogateescape").strip()
    return ""
