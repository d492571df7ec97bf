import struct

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

from neuralhelm import io

VP = 1500.0 + 10 * np.arange(12).reshape(3, 4)
MATRIX = sp.csr_array(np.array([[2, 1j, 0], [0, 3, 0], [5, 0, 4]]))


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_hdf5(name, attributes=None, **items):
    with h5py.File(name, "w") as file:
        file.update(items)
        if attributes:
            file["vp"].attrs.update(attributes)
    return name


def save_matlab_73(name, **variables):
    with h5py.File(name, "w", userblock_size=512) as file:
        for key, value in variables.items():
            if isinstance(value, str):
                file[key] = np.ones((1, 6), np.uint32)
                file[key].attrs.update(MATLAB_class=np.bytes_(value), MATLAB_object_decode=3)
            elif sp.issparse(value):
                columns, parts = value.tocsc(), [("real", float), ("imag", float)]
                file.create_group(key).update(data=columns.data.view(parts), ir=columns.indices, jc=columns.indptr)
                file[key].attrs["MATLAB_sparse"] = value.shape[0]
            else:
                file.create_dataset(key, data=value.T).attrs["MATLAB_class"] = np.bytes_("double")
    with open(name, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def append_matlab_object(name, variable, kind):
    """As MATLAB saves a string or a table, which SciPy cannot write."""

    def element(code, data):
        return struct.pack("<II", code, len(data)) + data + bytes(-len(data) % 8)

    def matrix(code, *parts):
        return element(14, element(6, struct.pack("<II", code, 0)) + b"".join(parts))

    def numbers(code, stored, count, data):
        return matrix(code, element(5, struct.pack("<ii", count, 1)), element(1, b""), element(stored, data))

    words = (element(1, word.encode()) for word in (variable, "MCOS", kind))
    with open(name, "ab") as file:
        file.write(matrix(17, *words, numbers(13, 6, 6, bytes(24))) + numbers(9, 2, 8, bytes(8)))


@pytest.mark.parametrize("version", ["5", "7.3"])
def test_an_array_in_a_struct_is_not_passed_over(version):
    if version == "5":
        scipy.io.savemat("a.mat", {"model": {"vp": VP, "name": "x", "dz": 5.0, "dx": 8.0}, "rho": VP / 2})
    else:
        save_matlab_73(
            "a.mat", **{"model/vp": VP, "model/dz": np.array([[5.0]]), "model/dx": np.array([[8.0]])}, rho=VP / 2
        )
    with pytest.raises(ValueError, match=r"ambiguous.*model.vp \(3, 4\).*rho \(3, 4\)"):
        io.read_model("a.mat")
    model, density = io.read_model("a.mat", name="model.vp"), io.read_model("a.mat", name="rho")
    assert (model.values.tolist(), model.spacing) == (VP.tolist(), (5, 8))
    assert (density.values.tolist(), density.spacing) == ((VP / 2).tolist(), None)


def test_cells_and_arrays_of_structs():
    cell, structs = np.empty(2, object), np.array([(VP,), (2 * VP,)], [("vp", object)])
    cell[:] = "a title", 3 * VP
    scipy.io.savemat("a.mat", {"c": cell, "s": structs, "t": {"u": {"A": MATRIX}}}, do_compression=True)
    for name, factor in (("s(1).vp", 1), ("s(2).vp", 2), ("c{2}", 3)):
        np.testing.assert_array_equal(io.read_model("a.mat", name=name).values, factor * VP)
    assert abs(io.read_matrix("a.mat") - MATRIX).max() == 0


@pytest.mark.parametrize("version", ["5", "7.3"])
def test_a_string_is_passed_over_but_a_table_is_not(version):
    for kind in ("string", "table"):
        if version == "5":
            scipy.io.savemat(f"{kind}.mat", {"vp": VP})
            append_matlab_object(f"{kind}.mat", "other", kind)
        else:
            save_matlab_73(f"{kind}.mat", vp=VP, other=kind)
    np.testing.assert_array_equal(io.read_model("string.mat").values, VP)
    np.testing.assert_array_equal(io.read_model("table.mat", name="vp").values, VP)
    with pytest.raises(ValueError, match=r"ambiguous.*other \(unreadable\)"):
        io.read_model("table.mat")
    with pytest.raises(ValueError, match="only MATLAB can read"):
        io.read_model("table.mat", name="other")


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("A.npz", lambda name: sp.save_npz(name, MATRIX.tocoo())),
        ("A.npy", lambda name: np.save(name, MATRIX.toarray().astype(">c16"))),
        ("A.mat", lambda name: scipy.io.savemat(name, {"A": MATRIX, "b": np.ones(3)})),
        ("A.mat", lambda name: scipy.io.savemat(name, {"A": MATRIX, "b": np.ones(3)}, format="4")),
        ("A.mat", lambda name: save_matlab_73(name, A=MATRIX)),
    ],
)
def test_matrices(name, save):
    save(name)
    assert abs(io.read_matrix(name) - MATRIX).max() == 0


def test_links_are_followed_and_count_once():
    save_hdf5("store.h5", data=VP)
    links = {"vp": h5py.ExternalLink("store.h5", "data"), "alias": h5py.SoftLink("/vp"), "g/up": h5py.SoftLink("/")}
    save_hdf5("a.h5", **links)
    for name in (None, "vp", "/alias"):
        np.testing.assert_array_equal(io.read_model("a.h5", name=name).values, VP)
    for link in (links["vp"], h5py.ExternalLink("gone.h5", "data")):
        with pytest.raises(ValueError, match="ambiguous"):
            io.read_model(save_hdf5("b.h5", vp=link, rho=VP / 2))


def test_packed_values_are_unpacked():
    packed = ((VP - 1000) * 4).astype(np.int16)
    attributes = {"scale_factor": np.float32([0.25]), "add_offset": 1000, "_FillValue": np.int16(-1)}
    np.testing.assert_array_equal(io.read_model(save_hdf5("a.h5", attributes, vp=packed)).values, VP)
    packed[1, 2] = -1
    assert np.argwhere(np.isnan(io.read_array(save_hdf5("a.nc", attributes, vp=packed)))).tolist() == [[1, 2]]
    with pytest.raises(ValueError, match="missing"):
        io.read_model("a.nc")


@pytest.mark.parametrize(
    ("notes", "spacing"),
    [
        ({"spacing": 5}, (5, 5)),
        ({"spacing": [5, 8], "dx": 8}, (5, 8)),
        ({"DZ": 5, "dx": 8}, (5, 8)),
        ({"depth": [10, 15, 20], "x": [0, 8, 16, 24]}, (5, 8)),
        ({"z": range(3), "x": range(4)}, None),
        ({"dx": 8}, None),
    ],
)
def test_the_spacing_beside_an_array(notes, spacing):
    np.savez("a.npz", vp=VP, unit="m", **notes)
    assert io.read_model("a.npz").spacing == spacing
    assert io.read_model(save_hdf5("a.h5", vp=VP, **notes)).spacing == spacing


def test_a_list_of_steps_follows_the_stored_axes_and_a_name_does_not():
    for attributes in ({"spacing": [8, 5]}, {"dz": 5, "dx": 8}):
        model = io.read_model(save_hdf5("a.h5", attributes, vp=VP.T), transpose=True)
        assert (model.values.tolist(), model.spacing) == (VP.tolist(), (5, 8))


@pytest.mark.parametrize(
    ("notes", "message"),
    [
        ({"spacing": 5, "dx": 8}, "along x as 5 and 8"),
        ({"z": [0, 5, 20]}, "even steps along z"),
        ({"x": [0, 5, 10], "z": [0, 5, 10, 15]}, r"read as \(x, z\).*Give transpose"),
    ],
)
def test_coordinates_that_contradict_the_grid_are_refused(notes, message):
    np.savez("a.npz", vp=VP, **notes)
    with pytest.raises(ValueError, match=message):
        io.read_model("a.npz")
    np.testing.assert_array_equal(io.read_model("a.npz", ignore_file_spacing=True).values, VP)


def test_netcdf_names_the_axes_of_a_square():
    with h5py.File("a.nc", "w") as file:
        file.update(vp=VP[:, :3].T, x=[0, 8, 16], z=[0, 5, 10])
        for axis, name in zip(file["vp"].dims, "xz", strict=True):
            file[name].make_scale()
            axis.attach_scale(file[name])
    with pytest.raises(ValueError, match="Give transpose"):
        io.read_model("a.nc")
    model = io.read_model("a.nc", transpose=True)
    assert (model.values.tolist(), model.spacing) == (VP[:, :3].tolist(), (5, 8))


def test_no_pickle_is_loaded():
    np.save("a.npy", {"vp": VP})
    np.savez("a.npz", model={"vp": VP}, rho=VP)
    for name, key in (("a.npy", None), ("a.npz", "model")):
        with pytest.raises(ValueError, match="never loaded"):
            io.read_model(name, name=key)
    with pytest.raises(ValueError, match="ambiguous"):
        io.read_model("a.npz")


def test_a_small_file_that_declares_a_huge_array_is_refused():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("vp", (10**7, 10**7), "f4", chunks=(10, 10))
    with pytest.raises(MemoryError, match="GB"):
        io.read_model("a.h5")


@pytest.mark.parametrize("speed", [{"vp": VP.ravel()}, {"vp": 1500.0}, {"c0": 1500.0}, {"model": VP.ravel()}])
def test_the_only_grid_is_not_taken_beside_what_may_be_the_speed(speed):
    scipy.io.savemat("a.mat", {**speed, "rho": VP})
    with pytest.raises(ValueError, match=r"ambiguous.*a.mat:NAME"):
        io.read_model("a.mat")
    scipy.io.savemat("a.mat", {"vp": VP, "rho": 1000.0, "c0": 1500.0})
    assert io.read_model("a.mat").name == "vp"


def save_netcdf(version, values, axes="zx", units=("m", "metres"), **attributes):
    coordinates = [step * np.arange(length) for step, length in zip((5.0, 8.0), values.shape, strict=True)]
    if version == 3:
        with scipy.io.netcdf_file("a.nc", "w") as file:
            for name, places, unit in zip(axes, coordinates, units, strict=True):
                file.createDimension(name, len(places))
                axis = file.createVariable(name, "d", (name,))
                axis[:], axis.units = places, unit
            variable = file.createVariable("vp", values.dtype, tuple(axes))
            variable[:] = values
            for key, value in attributes.items():
                setattr(variable, key, value)
        return "a.nc"
    with h5py.File("a.nc", "w") as file:
        file.create_dataset("vp", data=values, fillvalue=-32767).attrs.update(attributes)
        for axis, name, places, unit in zip(file["vp"].dims, axes, coordinates, units, strict=True):
            file.create_dataset(name, data=places).attrs["units"] = unit
            file[name].make_scale()
            axis.attach_scale(file[name])
    return "a.nc"


@pytest.mark.parametrize("version", [3, 4])
def test_netcdf_with_its_units_axes_and_default_fills(version):
    model = io.read_model(save_netcdf(version, (2 * VP).astype("i2"), scale_factor=0.5))
    assert (model.values.tolist(), model.spacing) == (VP.tolist(), (5, 8))
    with pytest.raises(ValueError, match=r"in km and m.*--ignore-file-spacing"):
        io.read_model(save_netcdf(version, VP, units=("m", "km")))
    for axes in ("xy", "yz", ("lon", "lat"), ("x", "level")):
        with pytest.raises(ValueError, match="Give transpose"):
            io.read_model(save_netcdf(version, VP.T, axes))
        np.testing.assert_array_equal(io.read_model("a.nc", transpose=True).values, VP)
    for kind, mark in (("f4", 9.96921e36), ("f8", 9.969209968386869e36), ("i2", -32767)):
        holed = np.where(VP == 1520, mark, VP).astype(kind)
        np.testing.assert_array_equal(io.read_model(save_netcdf(version, holed), fill=1520).values, VP)


def test_the_lengths_of_x_and_y_show_a_transposed_plane():
    np.savez("a.npz", vp=VP.T, x=np.arange(4), y=np.arange(3))
    with pytest.raises(ValueError, match=r"read as \(x, y\).*Give transpose"):
        io.read_model("a.npz")
    np.testing.assert_array_equal(io.read_model("a.npz", transpose=True).values, VP)
