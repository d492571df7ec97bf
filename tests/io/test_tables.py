import gzip

import numpy as np
import pytest

from neuralhelm import io


@pytest.mark.parametrize(
    "text",
    [
        "1500 2.5\n-3 4e2",
        "  1500\t2.5 \r\n\r\n-3\t400\r\n",
        "1500,2.5\r-3, 400\r",
        "```csv\n1500,2.5\n-3,400\n```",
        "1500,\t2.5\n-3,\t400",
        "\ufeffSpeeds of 2024;\nleft;right\n1500;2,5;\n;;\n\N{MINUS SIGN}3;400;\n;\n",
        '"a","b"\n"1500","2.5"\n"-3","400"\n',
        "# 2 2\n1500,0 2,5\n% remark\n-3,0 4,0E+2",
        "1500\t2,5\n-3\t400",
        '"1500","2,5"\n"-3","400"',
        '"1500" "2.5"\n"-3" "400"',
        ";;1500;2.5\n;;-3;400",
        "\t1500 2.5\n\t-3 400",
        "1500,2.5 # first\n-3,400",
        "Geschwindigkeit in m/s, für 2 Zeilen\n1500|2.5\n-3|400".encode("cp1252"),
        "| a | b |\n|---|---|\n| 1500 | 2.5 |\n| -3 | 400 |",
        "1.5D+03 0.25d1\n-3.0D0 +4.0D+02",
        "2D model\nExported,2024-05-01 12:30\n1500,2.5\n-3,400",
        "col 1,col 2\n1500,2.5\n-3,400",
        "1.500,0;2,5\n-3;400",
        '"1,500.0",2.5\n-3,400',
        "1\N{NO-BREAK SPACE}500;2,5\n-3;400",
        "########\n### Speeds ###\n#left,right\n1500,2.5\n#7,8\n-3,400 #checked\n#END",
        "a,b\nm/s,m/s\n1500,2.5\n-3,400",
        "a b\n---- ----\n1500 2.5\n-3 400",
        ",0,1\n0,1500,2.5\n1,-3,400",
        '"","V1","V2"\n"1",1500,2.5\n"2",-3,400',
        "      0    1\n0  1500  2.5\n1    -3  400",
    ],
)
def test_tables_as_people_save_them(saved, text):
    assert io.read_array(saved(text)).tolist() == [[1500, 2.5], [-3, 400]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1 2 3\n4 5\n6 7 8", "Line 2 .* has 2 columns, but line 1 has 3"),
        ("1500,1600\n1700,1800\n1900", "Line 3 .* has 1 columns"),
        ("1,,3\n4,5,6", "Line 1 .* an empty cell"),
        ("1 2 x\n4 5 6", "Line 1 .* 'x', which is no number"),
        ("1 2\nTotal 3", "Line 2 .* no number. If that line is not data, start it with #"),
        ("20,1O0\n20,200", "Line 1 .* no number"),
        ("100 m,20 m\n200,30", "Line 1 .* no number"),
        ("100 metres 20 metres\n200 30\n300 40", "Line 1 .* has 4 columns"),
        ("z=100,x=20\n200,30", "Line 1 .* no number"),
        ("NA NA\n1 2", "Line 1 .* no number"),
        ("1;2\n#N/A;3\n4;5", "Line 2 .* no number"),
        ("1;2\n#WERT!;3\n4;5", "Line 2 .* no number"),
        ("1;2\n#####;3\n4;5", "Line 2 .* no number"),
        *((f"1,2,3\n{cell},{cell},{cell}\n4,5,6", "Line 2 .* no number") for cell in ("########", "#NV", "#YOK")),
        ("1 2\n#NV #NV\n4 5", "Line 2 .* no number"),
        ("1\t2\t#####\n4\t5\t#####", "Line 1 .* no number"),
        *((f"{cell},{cell},{cell}\n1,2,3", "Line 1 .* no number") for cell in ("*****", "-", "####", "#NV", "TBD")),
        ("z,a,b\n#1,2,3\n2,4,5", "Line 2 .* may be a comment or a row"),
        ("a,b,c\n1,2,\n3,4,", "Line 2 .* an empty cell"),
        ("1 500\t2 250", "'1 500', which is no number"),
        ("1\N{NO-BREAK SPACE}500 2\N{NO-BREAK SPACE}250", "one number or several"),
        ("1,5;2.5\n1;2", "thousands or decimals"),
        ("0,1\n20,200", "may be a header"),
        ("", "no table"),
        ("1 2".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_what_is_ambiguous_or_damaged_is_named(saved, content, message):
    with pytest.raises(ValueError, match=message):
        io.read_array(saved(content))


@pytest.mark.parametrize(
    ("text", "with_point", "with_comma"),
    [
        ("2.100;990", [2.1, 990], [2100, 990]),
        ("2.100\t990", [2.1, 990], [2100, 990]),
        ("2.100 990", [2.1, 990], [2100, 990]),
        ("2.100,990,5", [2.1, 990, 5], [2100, 990, 5]),
        ("2.100;1.500", [2.1, 1.5], [2100, 1500]),
        ("2,100;990", [2100, 990], [2.1, 990]),
        ('"1,500","2,250"', [1500, 2250], [1.5, 2.25]),
    ],
)
def test_a_mark_with_two_readings_needs_the_option(saved, text, with_point, with_comma):
    with pytest.raises(ValueError, match=r"thousands or decimals.*--decimal"):
        io.read_model(saved(text))
    assert io.read_model(saved(text), decimal=".").values.tolist() == [with_point]
    assert io.read_model(saved(text), decimal=",").values.tolist() == [with_comma]


@pytest.mark.parametrize(
    ("text", "expected"),
    [("2.100 1.500", [2.1, 1.5]), ("2.100;0.990", [2.1, 0.99]), ("2.125;1500", [2.125, 1500]), ("2.125,3", [2.125, 3])],
)
def test_a_point_that_cannot_mark_thousands_needs_no_option(saved, text, expected):
    assert io.read_array(saved(text)).tolist() == [expected]


def test_a_stated_mark_is_held_to(saved):
    assert io.read_array(saved("1,5\n2,25\n"), decimal=",").tolist() == [[1.5], [2.25]]
    for text, mark in (("1.5;2,5", ","), ("1,5;2.5", ".")):
        with pytest.raises(ValueError, match=r"'1.5', which is no number"):
            io.read_array(saved(text), decimal=mark)


def test_the_bad_line_is_found_in_a_long_table(saved):
    rows = ["1.5 2.5"] * 1000
    rows[678] = "1.5 2.5.1"
    with pytest.raises(ValueError, match=r"Line 680 .* '2.5.1'"):
        io.read_array(saved("\n".join(["# title", *rows])))


def test_gzip_and_the_limit(saved, monkeypatch):
    path = saved("1 2\n" * 50, "a.TXT.GZ")
    np.testing.assert_array_equal(io.read_array(path), [[1, 2]] * 50)
    monkeypatch.setattr("neuralhelm.io.files.MOST_TEXT_BYTES", 99)
    for large in (path, saved("1 2\n" * 50)):
        with pytest.raises(ValueError, match="the limit"):
            io.read_array(large)
    path.write_bytes(gzip.compress(b"1 2\n")[:-9])
    with pytest.raises(ValueError, match="damaged"):
        io.read_array(path)
