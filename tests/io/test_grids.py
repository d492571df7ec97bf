import numpy as np
import pytest

from neuralhelm import io

Z, X = 20.0 * np.arange(6), 100 + 12.5 * np.arange(7)
RANDOM = np.random.default_rng(0).integers(1500, 4500, (6, 7)).astype(float)
GRADIENT = 1500 + 3 * Z[:, None] + 2 * X
MEDIA = {"random": RANDOM, "gradient": GRADIENT, "uniform": 0 * RANDOM + 1500, "km/s": GRADIENT / 1000 + 1e-4}
ESRI = "ncols 3\nNROWS 2\nxllcorner 0.0\nyllcorner 5\ncellsize 12.5\nNODATA_value -9999\n"


def text(values, *, z=None, x=None, corner="", header=None):
    rows = [[*([] if z is None else [z[index]]), *row] for index, row in enumerate(values)]
    top = [] if x is None else [[*([] if z is None else [corner]), *x]]
    return "\n".join(",".join(map(str, row)) for row in [*([header] if header else []), *top, *rows])


@pytest.fixture(params=MEDIA)
def values(request):
    return MEDIA[request.param]


def test_a_plain_table_has_no_spacing(saved, values):
    model = io.read_model(saved(text(values)))
    assert (model.values.tolist(), model.spacing) == (values.tolist(), None)


@pytest.mark.parametrize(
    ("edges", "labels", "spacing"),
    [
        ({"z": Z}, "column", None),
        ({"z": Z + 1000}, "column", None),
        ({"x": X}, "row", None),
        ({"z": Z, "x": X, "corner": 0}, "both", (20, 12.5)),
        ({"z": Z, "x": X, "corner": "NaN"}, "both", (20, 12.5)),
    ],
)
def test_unmarked_coordinates_never_become_speeds(saved, values, edges, labels, spacing):
    path = saved(text(values, **edges))
    with pytest.raises(ValueError, match=r"looks like coordinates.*--labels"):
        io.read_model(path)
    model = io.read_model(path, labels=labels)
    assert (model.values.tolist(), model.spacing) == (values.tolist(), spacing)
    assert io.read_model(path, labels="none", fill=0).values.shape == (6 + ("x" in edges), 7 + ("z" in edges))


@pytest.mark.parametrize(
    ("edges", "spacing"),
    [
        ({"z": Z, "x": X}, (20, 12.5)),
        ({"z": Z, "x": X, "corner": "z\\x"}, (20, 12.5)),
        ({"z": Z, "header": ["Depth (m)", *"abcdefg"]}, None),
        ({"z": Z, "header": ["z", *(f"x={x}" for x in X)]}, None),
        ({"z": Z, "x": X, "corner": "z (km) / x (m)"}, None),
        ({"header": [f"V{number}" for number in range(7)]}, None),
        ({"z": range(6), "x": range(7)}, None),
        ({"z": "abcdef", "x": range(7)}, None),
        ({"x": range(7)}, None),
    ],
)
def test_marked_labels_need_no_option(saved, values, edges, spacing):
    model = io.read_model(saved(text(values, **edges)))
    assert (model.values.tolist(), model.spacing) == (values.tolist(), spacing)


def test_the_size_above_a_table_is_no_row(saved):
    np.testing.assert_array_equal(io.read_model(saved("7,6\n" + text(RANDOM))).values, RANDOM)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (text(GRADIENT).replace("1700.0", "", 1), "may hold labels, or lack a value"),
        (text(RANDOM, z=Z**2, x=X), "even steps along z"),
        (text(RANDOM, z=Z[::-1], x=X), "even steps along z"),
        (text(RANDOM, z=Z, x=X, corner="x/z"), "a row for each x"),
        (text([(z, x, 1500) for z in Z for x in X]), "list coordinates and a value"),
        (text([(z, x, 1500) for z in Z for x in X][1:]), "list coordinates and a value"),
        (text([(z, y, x, 1500) for z in Z for y in Z for x in X]), "list coordinates and a value"),
        (text(RANDOM[:, :3], header=["x", "z", "vp"]), "list coordinates and a value"),
        (text(RANDOM[:, :5], header=["x", "z", "vp", "vs", "rho"]), "several quantities"),
        (text(RANDOM[:, :3], z=Z, header=["depth", "vp", "vs", "rho"]), "several quantities"),
        (text(RANDOM[:, :1], z=Z, header=["depth", "vp"]), "several quantities"),
        (text(RANDOM[:, :3], header=["vp", "vs", "rho"]), "several quantities"),
        (text(RANDOM[:, :5], header=["# x (m) z (m) vp vs rho"]), "several quantities"),
        (text([(x, z, 1500, 900, 2000) for z in Z for x in X]), "several quantities"),
        (f"# vp\n{text(RANDOM)}\n# rho\n{text(RANDOM)}", "2 grids of 6 rows"),
        (text(np.column_stack([Z, RANDOM]), z=range(6), x=range(8)), "first column of values"),
        (ESRI + "1 2 3\n4 5", "has 5 values, but its header says 2 rows of 3"),
        (ESRI + "1 2 3\n4 5 x", "Line 8 .* no number"),
    ],
)
def test_what_is_no_even_grid_is_refused(saved, content, message):
    with pytest.raises(ValueError, match=message):
        io.read_model(saved(content))


@pytest.mark.parametrize("body", ["1 2.100 3\n4 -9999 6\n", "1 2.100\n3 4\n-9999.0 6"])
def test_an_esri_grid_has_a_spacing_and_a_mark_for_no_data(saved, body):
    path = saved(ESRI + body, "a.asc")
    with pytest.raises(ValueError, match=r"missing.* 1 nodes .* \(1, 1\).*--fill"):
        io.read_model(path)
    model = io.read_model(path, fill=5)
    assert (model.values.tolist(), model.spacing) == ([[1, 2.1, 3], [4, 5, 6]], (12.5, 12.5))
