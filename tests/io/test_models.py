import os

import numpy as np
import pytest

from neuralhelm import io

PLANE = 1500 + 0.125 * np.arange(5 * 7).reshape(5, 7) ** 2
VOLUME = 1500.0 + np.arange(3 * 4 * 5).reshape(3, 4, 5)
WITH_SPACING = ["a.npz", "a.MAT", "a.h5", "a.sgy", "a.sgy.gz", "a.mat.GZ"]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "values", "spacing"),
    [
        *((name, PLANE, (7.5, 12.5)) for name in [*WITH_SPACING, "a.npy", "a.csv", "a.tsv", "a.txt.gz"]),
        *((name, VOLUME, (2, 25, 6.25)) for name in [*WITH_SPACING, "a.npy.gz"]),
        ("a.npz", VOLUME[:, :1], (1, 2, 3)),
        ("a.h5", PLANE + 1j, (1, 2)),
    ],
)
def test_what_is_written_is_read_back_and_damage_is_named(name, values, spacing):
    io.write_model(name, values, spacing=spacing)
    model = io.read_model(name)
    assert model.values.tolist() == values.tolist()
    assert model.spacing == (spacing if name in WITH_SPACING else None)
    assert os.listdir() == [name]
    os.truncate(name, os.path.getsize(name) // 2 + 5)
    with pytest.raises(ValueError, match=r"damaged|columns"):
        io.read_model(name)


@pytest.mark.parametrize("dtype", [">f4", "f2", "u2"])
def test_values_are_a_copy_that_is_safe_to_compute_with(dtype):
    np.save("a.npy", np.asfortranarray(VOLUME[0].T, dtype)[None])
    values = io.read_model("a.npy", transpose=True).values
    values **= 2
    assert (values.dtype, values.tolist()) == (np.float32, (VOLUME[0] ** 2).tolist())
    assert np.load("a.npy").max() == VOLUME[0].max()


@pytest.mark.parametrize(
    ("values", "order", "stored"),
    [
        (PLANE, "zx", PLANE),
        (PLANE, "xz", PLANE.T),
        (PLANE, "F", PLANE.T),
        (VOLUME, "C", VOLUME),
        (VOLUME, "yxz", VOLUME.transpose(1, 2, 0)),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", ">f8"])
def test_raw_binary(values, order, stored, dtype):
    io.write_model("model.vp", values, dtype=dtype, order=order)
    np.testing.assert_array_equal(np.fromfile("model.vp", dtype), stored.ravel())
    np.testing.assert_array_equal(
        io.read_model("model.vp", shape=values.shape, dtype=dtype, order=order).values, values
    )


def test_a_fortran_record(saved):
    length = np.uint32(4 * PLANE.size).tobytes()
    path = saved(length + PLANE.T.astype("f4").tobytes() + length, "model.dat")
    np.testing.assert_array_equal(io.read_model(path, shape=(5, 7), dtype="f4", order="F").values, PLANE)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "no ending to show its format"),
        ({"format": "raw"}, "140 bytes.*--shape.*--dtype.*--order"),
        ({"shape": (5, 7), "dtype": "f4"}, "--order"),
        ({"shape": (5, 6), "dtype": "f4", "order": "C"}, "140 bytes, but 5 x 6 values of float32 take 120"),
        ({"shape": (5, 7), "dtype": ">f4", "order": "C"}, "Give '<f4'"),
        ({"shape": (5, 7), "dtype": "O", "order": "C"}, "type of number"),
        ({"shape": (5, 7), "dtype": "f4", "order": "xy"}, "order must be"),
        ({"format": "text"}, "not UTF-8"),
        ({"format": "npy"}, "not in the npy format"),
    ],
)
def test_raw_binary_is_never_guessed_at(saved, options, message):
    with pytest.raises(ValueError, match=message):
        io.read_model(saved(PLANE.astype("<f4").tobytes(), "model.vp"), **options)


def test_a_format_can_be_named():
    io.write_model("model.vp", PLANE, spacing=10, format="segy")
    model = io.read_model("model.vp", format="segy")
    assert (model.values.tolist(), model.spacing) == (PLANE.tolist(), (10, 10))


@pytest.mark.parametrize(
    ("name", "values", "options", "message"),
    [
        ("a.sgy", PLANE, {"spacing": 5e-4}, "another unit"),
        ("a.sgy", 1j * PLANE, {}, "real numbers"),
        ("a.csv", VOLUME, {}, "cannot be written as text"),
        ("a.npz", PLANE, {"spacing": (1, 2, 3)}, "each of 2 axes"),
        ("a.npz", PLANE, {"name": "spacing"}, "plain name"),
        ("a.npz", PLANE[0], {}, "must have shape"),
        ("a.bin", PLANE, {}, "needs both dtype and order"),
        ("a.bin", PLANE, {"dtype": "i2", "order": "C"}, "cannot hold these values"),
    ],
)
def test_a_failed_write_leaves_the_old_file(saved, name, values, options, message):
    path = saved("old", name)
    with pytest.raises(ValueError, match=message):
        io.write_model(path, values, **options)
    assert (os.listdir(), path.read_text()) == ([name], "old")
