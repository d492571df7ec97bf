"""The choice of a device, and the jobs of `on_gpu.py`."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from neuralhelm.support import devices
from neuralhelm.support.memory import CPU


def test_every_job_on_a_gpu():
    command = sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", Path(__file__).with_name("on_gpu.py")
    done = subprocess.run(
        command, env=os.environ | {"OMP_NUM_THREADS": "1"}, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def three_cards(monkeypatch, tmp_path):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.is_initialized", lambda: False)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 3)
    monkeypatch.setattr("torch.cuda.current_device", lambda: 0)
    monkeypatch.setattr("torch.cuda.get_device_properties", lambda index: SimpleNamespace(uuid=f"card{index}"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("torch.ones", lambda size, device: torch.zeros(size))
    devices._claim.cache_clear()
    yield
    devices._claim.cache_clear()


@pytest.mark.usefixtures("three_cards")
def test_a_card_that_torch_cannot_run_on(monkeypatch):
    def fail(size, device):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    assert devices.resolve_device("auto") == torch.device("cuda", 0)
    monkeypatch.setattr("torch.ones", fail)
    assert devices.resolve_device("auto") == CPU
    with pytest.raises(RuntimeError, match=r'Use "auto" or "cpu".*no kernel image'):
        devices.resolve_device("cuda:1")


@pytest.mark.usefixtures("three_cards")
def test_workers_spread_over_the_cards_and_free_their_places(monkeypatch):
    monkeypatch.setattr(devices, "is_worker", lambda: True)
    claims = [devices._claim.__wrapped__(os.getpid()) for _ in range(5)]
    assert [index for index, _ in claims] == [0, 1, 2, 0, 1]
    claims[1][1].release()
    assert [devices.resolve_device(name).index for name in ("auto", "cuda", "cuda:2")] == [1, 1, 2]


@pytest.mark.usefixtures("three_cards")
def test_only_auto_moves_a_job_to_the_cpu():
    def job(device):
        if device != CPU:
            raise torch.OutOfMemoryError
        return device

    assert devices.where_it_fits("auto", job) == CPU
    with pytest.raises(torch.OutOfMemoryError):
        devices.where_it_fits("cuda", job)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="Pinned memory needs a GPU.")
@pytest.mark.parametrize("count", [1, 2.5, 3])
def test_large_arrays_arrive_whole(count):
    values = torch.randn(2, int(count * devices._STAGE_BYTES / 16), dtype=torch.complex64).T
    there = devices.moved(values, torch.device("cuda", 0))
    assert torch.equal(there.cpu(), values)
    assert torch.equal(devices.moved(there.conj(), CPU), values.conj())
