import gzip

import pytest

from neuralhelm.datasets.tables import read_table


def read(folder, content, name="a.txt"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(folder / name).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "1500 2.5\n-3 4e2",
        "  1500\t2.5 \r\n\r\n-3\t400\r\n",
        "1500,2.5\r-3, 400\r",
        "\ufeffSpeeds of 2024;\nleft;right\n1500;2,5;\n;;\n\N{MINUS SIGN}3;400;\n;\n",
        '"a","b"\n"1500","2.5"\n"-3","400"\n',
        "# 2 2\n1500,0 2,5\n% remark\n-3,0 4,0E+2",
        "1500\t2,5\n-3\t400",
        '"1500","2,5"\n"-3","400"',
        ";;1500;2.5\n;;-3;400",
        "\t1500 2.5\n\t-3 400",
        "1500,2.5 # first\n-3,400",
        "Geschwindigkeit in m/s, für 2 Zeilen\n1500|2.5\n-3|400".encode("cp1252"),
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text) == [[1500, 2.5], [-3, 400]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,500;2,000\n1,500;900", "thousands or decimals"),
        ("1 2 3\n4 5", "Line 2 .* has 2 columns, but line 1 has 3"),
        ("1,,3\n4,5,6", "Line 1 .* no number"),
        ("1 2 x\n4 5 6", "Line 1 .* no number"),
        ("1 2\nTotal 3", "Line 2 .* no number"),
        ('"1,500","2,250"', "thousands or decimals"),
        ("20,1O0\n20,200", "Line 1 .* no number"),
        ("1.200;20,5", "thousands or decimals"),
        ("\t2\t3\n4\t5\t", "Line 1 .* no number"),
        ("NA NA\n1 2", "Line 1 .* no number"),
        ("1;2\n#N/A;3\n4;5", "Line 2 .* no number"),
        ("1 500\t2 250", "no table"),
        ("0,1\n20,200", "may be a header"),
        ("", "no table"),
        ("1 2".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_what_is_ambiguous_or_damaged_is_named(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content)


def test_gzip(tmp_path, monkeypatch):
    packed = gzip.compress(b"1 2\n" * 50)
    assert read(tmp_path, packed, "a.TXT.GZ") == [[1, 2]] * 50
    with pytest.raises(ValueError, match="damaged"):
        read(tmp_path, packed[:-9], "a.txt.gz")
    monkeypatch.setattr("neuralhelm.datasets.tables.MOST_BYTES", 99)
    with pytest.raises(ValueError, match="the limit"):
        read(tmp_path, packed, "a.txt.gz")
