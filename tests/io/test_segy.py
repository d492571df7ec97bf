import numpy as np
import pytest
import segyio

from neuralhelm import io

LINE = 1500.0 + 10 * np.arange(5 * 8).reshape(5, 8)
VOLUME = 1500.0 + np.arange(5 * 3 * 4).reshape(5, 3, 4)


def save(path, traces, headers=(), *, interval=20000, format=1, endian="big"):
    spec = segyio.spec()
    spec.format, spec.samples, spec.tracecount, spec.endian = format, range(5), len(traces), endian
    with segyio.create(str(path), spec) as file:
        file.bin.update(hdt=interval)
        for index, header in enumerate(headers):
            file.header[index] = header
        file.trace = np.ascontiguousarray(traces, file.dtype)
    return path


def save_cube(path, nodes, fields=(189, 193), **options):
    """A turned grid with 25 between inlines and 12.5 between crosslines, numbered in steps of four and two."""
    headers = []
    for y, x in nodes:
        place = 100 * (430_000 + 6_400_000j + (12.5 * x + 25j * y) * np.exp(0.3j))
        numbers = {fields[0]: 100 + 4 * y, fields[1]: 50 + 2 * x} if fields else {}
        headers.append({**numbers, 71: -100, 181: round(place.real), 185: round(place.imag)})
    return save(path, [VOLUME[:, y, x] for y, x in nodes], headers, **options)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.sgy"


@pytest.mark.parametrize("endian", ["big", "little"])
@pytest.mark.parametrize("format", [1, 2, 3, 5, 6])
def test_a_line_in_each_format(path, format, endian):
    model = io.read_model(save(path, LINE.T, format=format, endian=endian))
    assert (model.values.tolist(), model.spacing) == (LINE.tolist(), None)


@pytest.mark.parametrize(
    ("interval", "spacing"), [(7500, (7.5, 12.5)), (50000, (50, 12.5)), (4000, None), (20, None), (0, None)]
)
def test_an_interval_that_may_be_no_depth_gives_no_spacing(path, interval, spacing):
    headers = [{71: -10, 73: 125 * x, 189: 7 + x, 193: 90 - x} for x in range(8)]
    model = io.read_model(save(path, LINE.T, headers, interval=interval))
    assert (model.values.tolist(), model.spacing) == (LINE.tolist(), spacing)


@pytest.mark.parametrize("fields", [(189, 193), (9, 21), (5, 21)])
def test_a_cube_in_any_order_of_traces(path, rng, fields):
    model = io.read_model(save_cube(path, rng.permutation(list(np.ndindex(3, 4))).tolist(), fields))
    np.testing.assert_array_equal(model.values, VOLUME)
    assert model.spacing == pytest.approx((20, 25, 12.5), rel=1e-3)


def test_a_cube_that_lacks_a_trace_is_no_line(path):
    save_cube(path, [node for node in np.ndindex(3, 4) if node != (1, 2)])
    with pytest.raises(ValueError, match=r"lacks traces.* \(5, 3, 4\), from index \(0, 1, 2\).*--fill"):
        io.read_model(path)
    expected = VOLUME.copy()
    expected[:, 1, 2] = 9
    np.testing.assert_array_equal(io.read_model(path, fill=9).values, expected)


def test_a_cube_with_no_line_numbers_needs_its_shape(path):
    save_cube(path, list(np.ndindex(3, 4)), None)
    with pytest.raises(ValueError, match=r"no single line.*--shape"):
        io.read_model(path)
    np.testing.assert_array_equal(io.read_model(path, shape=(5, 3, 4)).values, VOLUME)
    with pytest.raises(ValueError, match="12 traces of 5 samples"):
        io.read_model(path, shape=(5, 11))


@pytest.mark.parametrize(
    ("header", "message", "cure"),
    [
        (lambda x: {181: 10 * (x + (x > 3))}, "even steps along x", {"ignore_file_spacing": True}),
        (lambda x: {193: x + (x > 3)}, "even steps along x", {"ignore_file_spacing": True}),
        (lambda x: {9: x // 4, 37: 25 * (x % 4)}, "shot gathers", {"shape": (5, 8)}),
        (lambda x: {189: x // 4, 193: x % 2}, "same inline and crossline", {"shape": (5, 8)}),
        (lambda x: {109: x}, "different depths", {"shape": (5, 8)}),
    ],
)
def test_traces_that_make_no_even_grid_are_refused(path, header, message, cure):
    save(path, LINE.T, map(header, range(8)))
    with pytest.raises(ValueError, match=message):
        io.read_model(path)
    np.testing.assert_array_equal(io.read_model(path, **cure).values, LINE)


def test_whole_numbers_carry_their_weight(path):
    np.testing.assert_array_equal(io.read_model(save(path, 8 * LINE.T, [{169: 3}] * 8, format=3)).values, LINE)


@pytest.mark.parametrize("code", [0, 4, 7, 99])
def test_an_unknown_sample_format_is_refused(path, code):
    content = bytearray(save(path, LINE.T).read_bytes())
    content[3225] = code
    path.write_bytes(content)
    with pytest.raises(ValueError, match=f"unknown format {code}"):
        io.read_model(path)


def test_what_is_written_is_a_cube_to_segyio(path):
    io.write_model(path, VOLUME, spacing=(4, 25, 12.5))
    np.testing.assert_array_equal(segyio.tools.cube(str(path)), VOLUME.transpose(1, 2, 0))
    assert io.read_model(path).spacing == (4, 25, 12.5)
