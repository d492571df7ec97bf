import pytest

from neuralhelm.support import cgroups
from neuralhelm.support.memory import available_bytes

UNLIMITED = 2**63 - 4096


def version_1(folder, limit, used, cached=None):
    files = {"memory.limit_in_bytes": limit, "memory.usage_in_bytes": used}
    files |= {"memory.stat": f"inactive_file 1\ntotal_inactive_file {cached}"} if cached else {}
    return {f"memory/{folder}/{name}": text for name, text in files.items()}


def version_2(folder, limit, used, cached=None):
    files = {"memory.max": limit, "memory.current": used}
    files |= {"memory.stat": f"anon 7\nactive_file {cached}"} if cached else {}
    return {f"./{folder}/{name}": text for name, text in files.items()}


CASES = {
    "a container": ("0::/", version_2(".", 900, 500, 30), 430),
    "a job's own limit": ("0::/slurm/job", version_2("slurm", "max", 800) | version_2("slurm/job", 700, 100), 600),
    "an ancestor's": ("0::/job/step", version_2("job", 900, 800, 5) | version_2("job/step", 700, 100), 105),
    "version 1 beside 2": (
        "5:cpu,cpuacct:/other\n4:memory:/job/step\n0::/",
        version_1(".", UNLIMITED, 900) | version_1("job", 900, 500, 30) | version_1("job/step", UNLIMITED, 9),
        430,
    ),
    "the host's name, and no statistics": ("4:memory:/docker/abc", version_1(".", 900, 500), 400),
    "a job in such a container": ("4:memory:/docker/abc/job", version_1(".", 900, 500) | version_1("job", 90, 50), 40),
    "over the limit": ("0::/", version_2(".", 900, 950), 0),
}


@pytest.mark.parametrize(("membership", "files", "room"), CASES.values(), ids=CASES)
def test_the_tightest_limit_counts(tmp_path, monkeypatch, membership, files, room):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(cgroups, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(cgroups, "_MOUNTS", tmp_path)
    assert available_bytes() == room


def test_a_system_without_cgroups_sets_no_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "_MEMBERSHIP", tmp_path / "missing")
    assert not list(cgroups.room_in_cgroups())
