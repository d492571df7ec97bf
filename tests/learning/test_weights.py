import pytest
import safetensors.torch
import torch

from neuralhelm.learning.weights import WeightFile

WEIGHTS = WeightFile("net", {"w": torch.tensor([[1 + 2j, 3j]]).conj().T}, {"steps": "5"})


def test_round_trip(tmp_path):
    WEIGHTS.save(tmp_path / "w")
    loaded = WeightFile.load(tmp_path / "w")
    assert (loaded.architecture, loaded.notes) == ("net", {"steps": "5"})
    assert loaded.tensors["w"].tolist() == [[1 - 2j], [-3j]]


def test_an_interrupted_save_leaves_the_old_file(tmp_path, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    (tmp_path / "w").write_text("old")
    monkeypatch.setattr("os.fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        WEIGHTS.save(tmp_path / "w")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def saved(value=1.0, **metadata):
    return safetensors.torch.save({"w": torch.tensor([value])}, metadata)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "damaged"),
        (saved(neuralhelm_format="1", architecture="net")[:-2], "damaged"),
        (saved(torch.nan, neuralhelm_format="1", architecture="net"), "NaN"),
        (saved(neuralhelm_format="1", architecture="net", checksum="00000000"), "checksum"),
        (saved(), "not a neuralhelm"),
        (saved(neuralhelm_format="2", architecture="net"), "upgrade"),
    ],
    ids=["empty", "cut", "nan", "changed", "foreign", "newer"],
)
def test_bad_files(tmp_path, content, words):
    (tmp_path / "w").write_bytes(content)
    with pytest.raises(ValueError, match=words):
        WeightFile.load(tmp_path / "w")


def test_a_pickle_is_refused(tmp_path):
    torch.save({"w": torch.ones(1)}, tmp_path / "w.pt")
    with pytest.raises(ValueError, match="not a safetensors file"):
        WeightFile.load(tmp_path / "w.pt")
