import numpy as np
import pytest

from neuralhelm import io

EXPECTED = [[20, 100], [30.5, 200], [45, 300]]
ZX, XZ = "20,100\n30.5,200\n45,300\n", "100,20\n200,30.5\n300,45\n"
WITH_IDS = "7,100,20\n8,200,30.5\n9,300,45\n"


@pytest.mark.parametrize(
    "text",
    [
        ZX,
        *(
            f"{header}\n{XZ}"
            for header in (
                "easting,depth",
                "xcoord,zcoord",
                "x,z\nm,m",
                "x,z\n[m],[m]\n",
                "Position,Position\nx,z",
                "sx,sz",
                "SourceX,SourceDepth",
                "x,y",
                "Offset (m),Depth (m)",
                "# x z (z is depth)",
                "Survey 7 of 2024\nx,z",
                "x,z\n3",
                "Columns: x, z",
            )
        ),
        *(
            f"{header}\n{ZX}"
            for header in ("Distance in metres: z, x", "z_m,x_m", "Six boxes", "3", "3 sources", "# Shots", "m,m")
        ),
        "Source X (m)  Source depth (m)\n" + XZ.replace(",", " "),
        "# Marmousi model\n" + ZX.replace(",", " "),
        "# source positions, in metres\n" + ZX,
        "#id,x,z\n# 6,50,20\n" + WITH_IDS,
        "x,z\n#50,20\n" + XZ,
        "id,x,z\n-,m,m\n" + WITH_IDS,
        "Source positions\n" + ZX.replace(",", " "),
        "# my sources in the North Sea\n" + ZX.replace(",", " "),
        "id,x,z\n" + WITH_IDS,
        ",x,z\n" + WITH_IDS,
        ",0,1\n0,20,100\n1,30.5,200\n2,45,300",
        'name,kind,x,z,note\nShot #1,gun,100,20,\n"S, 2",gun,200,30.5,late\nS 3,gun,300,45,',
        "name x z\nS1 100,0 20\nS2 200,0 30,5\nS3 300,0 45",
    ],
)
def test_the_depth_comes_first(saved, text):
    assert io.read_positions(saved(text), ndim=2).tolist() == EXPECTED


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("x,elevation\n" + XZ, "x,z"),
        ("Abstand,Tiefe\n" + XZ, "X Z"),
        ("Abstand in Metern,Tiefe in Metern\n" + XZ, "x,z"),
        ("coord1,coord2\n" + XZ, "x,z"),
        ("# lon,lat\n" + XZ, ["x", "z"]),
        ("# Abstand,depth\n" + XZ, "x,z"),
        ("x,z (up)\n" + XZ, "x,z"),
        ("easting,northing\n" + XZ, "x,z"),
        ("First x and then z\n" + XZ, "x,z"),
        ("Order: z, x\nx,z\n" + XZ, None),
        (WITH_IDS, "id,x,z"),
        ("x,y,z\n100,0,20\n200,0,30.5\n300,0,45", "x,-,z"),
        ("x,y,elevation\n100,20,0\n200,30.5,0\n300,45,0", "x,z,-"),
        ("sx,sz,rx,rz\n1,2,100,20\n1,2,200,30.5\n1,2,300,45", "-,-,x,z"),
    ],
)
def test_columns_settle_what_a_header_does_not(saved, text, columns):
    with pytest.raises(ValueError, match="--columns"):
        io.read_positions(saved(text), ndim=2)
    if columns:
        assert io.read_positions(saved(text), columns=columns).tolist() == EXPECTED


@pytest.mark.parametrize("first", [(3, 2), (3, 0), (0, 1)])
def test_a_count_never_becomes_a_position(saved, first):
    path = saved(f"{first[0]},{first[1]}\n{ZX}")
    with pytest.raises(ValueError, match="--header or --no-header"):
        io.read_positions(path)
    assert io.read_positions(path, header=True).tolist() == EXPECTED
    assert io.read_positions(path, header=False).tolist() == [list(first), *EXPECTED]
    assert io.read_positions(saved(ZX), header=True).tolist() == EXPECTED


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("100 m,20 m\n" + XZ, {}, "Line 1 .* '100 m', which is no number"),
        ("x,z\n100 m,20 m\n" + XZ, {}, "Line 2 .* no number"),
        ("3 m\n" + ZX.replace(",", " "), {}, "Line 1 .* no number"),
        ("4\n" + ZX, {}, "Line 1 .* has 1 columns"),
        ("name,x,z\nS0,?,?\nS1,100,20\nS2,200,30", {}, "Line 2 .* no number"),
        ("id,x,z\n#1,100,20\n#2,200,20\n3,300,20", {}, "Line 2 .* may be a comment or a row"),
        ("S1,100,20\n#S2,200,20", {"columns": "id,x,z"}, "Line 2 .* may be a comment or a row"),
        ("S1,,20\nS2,200,20", {"columns": "id,x,z"}, "Line 1 .* an empty cell"),
        ("x,z\nTBD,TBD\n" + XZ, {}, "Line 2 .* no number"),
        ("x,z\nlater,unknown\n" + XZ, {}, "under its header, which is no position"),
        ("S1,100,20\nS2,200,20", {}, r"'S1', which is no number. Say .*--columns.*'id,x,z'.$"),
        ("101,100,20\n102,200,20", {"ndim": 3}, "may number the rows"),
        ("name,kind,x,z\nA,gun,1,2\nSecond line\nB,gun,3,4", {}, "Line 3 .* has 1 columns"),
        ("id,x,z\nA,1,2\nB,3,4\nTotal,4,6", {}, "Line 4 .* seems to sum up"),
        ("z,x\n" + WITH_IDS, {}, "does not show which of its 3 columns"),
        ("x (km),z (m)\n" + XZ, {}, "in km and m"),
        ("x,z\nkm,m\n" + XZ, {}, "in km and m"),
        ("x,z\n100,nan", {}, "Line 2 .* not finite"),
        ("x,z\n" + XZ, {"columns": "z,x"}, "other way round"),
        (XZ, {"columns": "id,x,z"}, "has 2 columns"),
        (XZ, {"columns": "x,x"}, "z and x once each"),
        ("1,100,20\n2,200,30", {}, "may number the rows"),
        ("100\n200", {}, "has 1 column"),
    ],
)
def test_no_line_of_data_is_dropped_or_guessed_at(saved, text, options, message):
    with pytest.raises(ValueError, match=message):
        io.read_positions(saved(text), **options)


@pytest.mark.parametrize("text", ["30,20,10", "x,y,z\n10,20,30", "id;Northing;Easting;Depth\nA;20;10;30"])
def test_three_coordinates(saved, text):
    assert io.read_positions(saved(text), ndim=3).tolist() == [[30, 20, 10]]


def test_a_first_depth_that_equals_the_count_is_kept_in_a_well_or_a_line(saved):
    assert io.read_positions(saved("2,50\n4,50\n6,50")).tolist() == [[2, 50], [4, 50], [6, 50]]
    assert io.read_positions(saved("2,0\n2,50\n2,90")).tolist() == [[2, 0], [2, 50], [2, 90]]


def test_an_array_keeps_its_leading_axes(tmp_path):
    np.save(tmp_path / "a.npy", [EXPECTED] * 2)
    assert io.read_positions(tmp_path / "a.npy").tolist() == [EXPECTED] * 2
    assert io.read_positions(tmp_path / "a.npy", columns="x,z")[1, 0].tolist() == [100, 20]
