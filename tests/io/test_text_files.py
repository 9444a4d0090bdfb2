import bz2
import csv
import gzip
import io
import lzma
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from file_helpers import read_content, read_files, write_output

from dask_dbscan._io import table, text_records
from dask_dbscan._io.errors import EncodingError, HeaderError
from dask_dbscan._io.locations import Location
from dask_dbscan._io.text import read_text
from dask_dbscan._utils.threads import SERIAL

POINTS = [[1.5, -2.25], [3.0, 4.5], [10.75, 0.5]]
CLEAN = "name,x,y\na,1.5,-2.25\nb,3,4.5\nc,10.75,0.5\n"
BODY = CLEAN.partition("\n")[2]
SPACES = "1.5 -2.25\n3 4.5\n10.75 0.5\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")

VARIANTS = {
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " "),
    "decimal commas": SEMICOLONS,
    "decimal commas and nothing else": "x;y\n1,5;-2,25\n3,0;4,5\n10,75;0,5\n",
    "quoted decimal commas": 'x,y\n"1,5","-2,25"\n3,"4,5"\n"10,75","0,5"\n',
    "semicolons in a field": "t,x,y\n1;2;3;4;5,1.5,-2.25\n1;2;3;4;5,3,4.5\n1;2;3;4;5,10.75,0.5\n",
    "byte-order mark": "\ufeffx,y\n1.5,-2.25\n3,4.5\n10.75,0.5",
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "double spaced": CLEAN.replace("\n", "\r\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "blank rows": "\n\n" + CLEAN.replace("b,", "\n  \n,,\nb,") + ",,\n\n",
    "title": "Survey of 2024\n\n" + CLEAN,
    "padded title": "Survey,,\n,,\n" + CLEAN,
    "title with commas": "Survey, north, second visit, final\n" + CLEAN,
    "export details": "Source,sonar,raw\nShip,Tern,aft\n\n" + CLEAN,
    "quoted title of two lines": '"Survey\nof 2024",,\n' + CLEAN,
    "title and semicolons": "Messung, Teil 1\n" + SEMICOLONS,
    "delimiter hint": "sep=;\n" + SEMICOLONS,
    "upper case and spaces": " Name , X , Y \n" + BODY.replace(",", ", "),
    "savetxt": "# x y\n1.5e+00 -2.25e+00\n3.0e+00 4.5e+00\n1.075e+01 5.0e-01\n",
    "trailing separators": "name,x,y\n" + BODY.replace("\n", ",\n"),
    "typographic minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "quotes as text": CLEAN.replace(",", "\t").replace("\nb", '\n"Big" b'),
    "short row of separators": CLEAN + ",\n",
    "long field": CLEAN.replace("\na", '\n"' + "1 2," * 50_000 + '"'),
    "R row names": '"x" "y" "n"\n"1" 1.5 -2.25 "a  b"\n"2" 3 4.5 "c"\n"3" 10.75 0.5 ""\n',
    "R row names, unquoted": "x y n\n7 1.5 -2.25 1\n2 3 4.5 2\n9 10.75 0.5 1\n",
    "R row names, tabs": "x\ty\n" + BODY.replace(",", "\t"),
    "R row names, commas": "x,y\n" + BODY,
    "R row names, resampled": '"x" "y" "n"\n"1" 1.5 -2.25 1\n"1.1" 3 4.5 2\n"2" 10.75 0.5 1\n',
    "R print": "       x     y\n1   1.50 -2.25\n2   3.00  4.50\n3  10.75  0.50\n",
    "savetxt, commas": "# x,y\n1.5,-2.25\n3,4.5\n10.75,0.5\n# footer\n",
    "savetxt, other header delimiter": "# x, y\n" + SPACES,
    "comment header after comments": "# a script\n#\n# x y\n# m m\n" + SPACES,
    "comment header, trailing spaces": "#x y\n" + SPACES.replace("\n", " \n"),
    "comment header, text first": "#" + CLEAN,
    "column named #": "Survey,,\n#,x,y\n1,1.5,-2.25\n2,3,4.5\n3,10.75,0.5\n",
    "CloudCompare": "//X Y\n" + SPACES,
    "MATLAB comments": "% x y\n" + SPACES.replace("\n3", "\n%more\n3"),
    "PDAL": '"X","Y"\n1.500,-2.250\n3.000,4.500\n10.750,0.500\n',
    "comments": '# a "b\nx,y\n# units: m, m\n1.5,-2.25\n#9,9\n  #,"\n3,4.5 # c\n10.75,0.5\n#',
    "comments, text first": "#v1\n" + CLEAN.replace("\nb", "\n# a, b, c\n#note\nb"),
    "long comment preamble": "#key: 1, 2\n" * 500 + CLEAN,
    "text that starts with #": CLEAN.replace("\nb", "\n#ff0000").replace("\nc", "\n%c"),
    "all text starts with #": "name,x,y\n#1,1.5,-2.25\n#2,3,4.5\n#3,10.75,0.5\n",
    "comment marker in a quoted field": CLEAN.replace("\nb", '\n"b\n# c\n"'),
    "aligned": "     x \t   y\r\n   1.5\t-2.25 \r\n  \r\n   3     4.5\r\n 10.75   0.5",
    "spaces and an empty field": "x n y\n1.5 a -2.25\n3  4.5\n10.75 c 0.5\n",
    "spaces and decimal commas": CLEAN.replace(",", " ").replace(".", ","),
    "numbers in text": "a b\tx\ty\nA 1\t1.5\t-2.25\nA 2\t3\t4.5\nA 3\t10.75\t0.5\n",
    "title one field short": "My survey\n" + CLEAN.replace(",", " "),
    "year as title": "2024\n" + CLEAN,
    "line break in a field": CLEAN.replace("\nb", '\n"b,1,2\n,3"'),
}


@pytest.fixture
def small_fragments(monkeypatch):
    monkeypatch.setattr(text_records, "_BLOCK_LENGTH", 1024)
    monkeypatch.setattr(table, "FRAGMENT_BYTES", 2048)


@pytest.mark.parametrize("content", VARIANTS.values(), ids=VARIANTS)
def test_dialect_variant_gives_same_points(tmp_path, content):
    assert read_content(tmp_path, content, columns=["x", "y"]).X.tolist() == POINTS


@pytest.mark.parametrize(
    "content",
    [
        BODY,
        SEMICOLONS.partition("\n")[2],
        "\ufeff1.5,-2.25\n3,4.5\n10.75,0.5\n",
        "1,5;-2,25\n3,0;4,5\n10,75;0,5\n",
        SPACES.replace(".", ","),
        "3\n" + SPACES,
        "# cluster data\n" + SPACES,
        "3 3\na 1.5 -2.25\nb 3 4.5\nc 10.75 0.5\n",
        "3\nan XYZ molecule file\nO 1.5 -2.25\nH 3 4.5\nH 10.75 0.5\n",
        "# made by a script\n" + SPACES.replace("\n3", "\n#second part\n#9 9\n3"),
        "   1.5000000e+00  -2.2500000e+00\n   3.0000000e+00   4.5e+00\n   1.075e+01   5e-01\n",
        "# Cluster: 0\n# Model class: a b\nID=1 1.5 -2.25 a\nID=2 3 4.5 a\n#\nID=3 10.75 0.5 b\n",
        "Site 1\t1.5\t-2.25\nSite 2\t3\t4.5\nSite 3\t10.75\t0.5\n",
    ],
)
def test_first_row_without_header_is_data(tmp_path, content):
    points = read_content(tmp_path, content)
    assert points.X.tolist() == POINTS
    assert any("no header" in note for note in points.table.notes)


def test_numbered_header_is_not_data(tmp_path):
    assert read_content(tmp_path, "0,1\n1.5,2.5\n3.5,4.5\n").X.tolist() == [[1.5, 2.5], [3.5, 4.5]]
    assert read_content(tmp_path, ",0,1\n0,1,5\n1,7,2\n").X.tolist() == [[1, 5], [7, 2]]
    years = "town,2020,2021,2022\na,5,1,7\nb,2,9,3\n"
    with pytest.raises(HeaderError):
        read_content(tmp_path, years)
    assert read_content(tmp_path, years, header=True, columns=["2021"]).X.tolist() == [[1], [9]]


def compress_zip(data, other_members=("data/", "__MACOSX/._points.csv")):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in (*other_members, "points.csv"):
            archive.writestr(name, data)
    return buffer.getvalue()


def compress_zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


@pytest.mark.parametrize(
    ("suffix", "compress"),
    {
        "GZ": gzip.compress,
        "bz2": bz2.compress,
        "xz": lzma.compress,
        "zst": compress_zstd,
        "zip": compress_zip,
    }.items(),
)
def test_compressed_text_round_trips_and_truncation_is_rejected(tmp_path, suffix, compress):
    compressed = compress(CLEAN.encode())
    points = read_content(tmp_path, compressed, f"a.csv.{suffix}")
    assert points.X.tolist() == POINTS
    if suffix != "zip":
        output = write_output(points, tmp_path / f"b.csv.{suffix}")
        assert read_files(tmp_path, output, columns=["cluster"]).X.ravel().tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match=r"cut\.csv.* (is corrupt|has no rows)"):
        read_content(tmp_path, compressed[: len(compressed) // 2], f"cut.csv.{suffix}")


def test_archive_with_two_tables_is_rejected(tmp_path):
    with pytest.raises(ValueError, match="contains 2 files"):
        read_content(tmp_path, compress_zip(CLEAN, ["more.csv"]), "a.csv.zip")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encoding_requires_option(tmp_path, encoding):
    content = CLEAN.replace("\na", "\nZürich").encode(encoding)
    with pytest.raises(EncodingError, match="utf-8"):
        read_content(tmp_path, content)
    output = write_output(read_content(tmp_path, content, encoding=encoding), tmp_path / "out.csv")
    assert output.read_text("utf-8-sig").splitlines()[1] == "Zürich,1.5,-2.25,0"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y\n", "no rows"),
        ("x,y", "no rows"),
        ("x y\n1.5  2.5\n# a\n  3.5  oops\n4.5 5.5\n", r"row 4, column 'y': 'oops'"),
        ("x y\n 1.5  2.5\n 3.5\n 4.5  5.5\n", "row 3 has 1 field"),
        ("x,y\n1.5,2\n#DIV/0!,3\n4,5\n", "row 3, column 'x': '#DIV/0!'"),
        ("x,y\n1.5,2\n#N/A,3\n4,5\n", "row 3, column 'x': the value is missing"),
        ("n,x,y\na,1.5,2\n#b,,\nc,4,5\n", "row 3, column 'x': the value is missing"),
        ("n,x,y\na,1.5,2\n#b,3\nc,4,5\n", "row 3 has 2 field"),
        ("n,x,y\na,1.5,2\n# b,3,4\nc,4,5\n", "could be a comment or a row"),
        (",x,y\n0,pending,tbd\n1,1.5,2\n2,3.5,4\n", "row 2, column 'x': 'pending'"),
        (",x,y\na,pending,tbd\nb,1.5,2\nc,3.5,4\n", "row 2, column 'x': 'pending'"),
        ("x,y,\npending,tbd,a\n1.5,2,b\n3.5,4,c\n", "row 2, column 'x': 'pending'"),
        ("T\n\nx,y\n1,2\n\n,\n3,oops\n4,5\n", r"points.csv, row 7, column 'y': 'oops' is not"),
        ("x,y\n1,2\n3,\n", r"row 3, column 'y': the value is missing"),
        ("x,y\n1,2\n-inf,3\n", r"row 3, column 'x': the value is infinite"),
        ("x,y\n1,2\n3,4\n5\n6,7\n", r"row 4 has 1 field"),
        ("x,y\n1,2\n3,4\n5,6,7\n8,9\n", r"row 4 has 3 field"),
        ("x,y\n1,5,2,5\n3,5,4,5\n", r"row 1 is no header for the 4 columns"),
        ("x,y\nm,m\n1,2\n3,4\n", r"row 2, column 'x': 'm'"),
        ('x,y\n"1,234",1.5\n"2,500",2.5\n', r"'1,234' could have a decimal mark or a thousands"),
        ("x;y\n1.234;1,5\n987;2,5\n", r"'1.234' could have a decimal mark or a thousands"),
        ("x;y\n1,5;1\n2.5;2\n", r"row 3, column 'x'.*decimal mark"),
        ("n,x,y\na,1,2\nb,3,5\nTotal,4,7\n", r"row 4 is the total"),
        ("x,y,n\n" + "1,2,a\n" * 300 + '1,2,"b\n3,4,c\n', r"row 302: a quoted field"),
        ("n,x,y\n" + "a,1,2\n" * 300 + '"b,1,2\n"c,3,4\n', r"row 302: a quoted field"),
    ],
)
def test_invalid_text_error_names_position(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read_content(tmp_path, content, columns=["x", "y"])


def test_row_named_total_without_sums_is_data(tmp_path):
    assert len(read_content(tmp_path, CLEAN.replace("\nc,", "\nTotal,")).X) == 3


def test_decimal_option_resolves_ambiguous_mark(tmp_path):
    points = read_content(tmp_path, "x\ty\n1,234\t5\n", decimal=",")
    assert points.X.tolist() == [[1.234, 5]]


def test_types_and_marks_after_sample_are_detected(tmp_path, small_fragments):
    integer_rows = "".join(f"{row};{row};;{row}\n" for row in range(2000))
    content = "x;y;z;code\n" + integer_rows + "0,5;1;2,5;A7\n"
    points = read_content(tmp_path, content, columns=["x", "y"])
    assert len(points.table.fragments) > 5
    assert points.X[-1].tolist() == [0.5, 1]
    result = pq.read_table(write_output(points, tmp_path / "out.parquet"))
    assert result["code"].to_pylist()[-2:] == ["1999", "A7"]
    assert result["z"].to_pylist()[-2:] == [None, 2.5]
    with pytest.raises(ValueError, match="row 2002, column 'code': 'A7'"):
        read_content(tmp_path, content, columns=["x", "code"])


@pytest.mark.parametrize(
    ("source", "expected"),
    [('"Big" Apple', '"Big" Apple'), ('"open', '"open'), ('"a\tb ""c"""', 'a\tb "c"')],
)
def test_tsv_quotes_after_sample_are_preserved(tmp_path, source, expected):
    points = read_content(tmp_path, "name\tx\n" + "a\t1.5\n" * 300 + f"{source}\t2\nz\t3\n")
    names = pq.read_table(write_output(points, tmp_path / "out.parquet"))["name"].to_pylist()
    assert names[-2:] == [expected, "z"]


@pytest.mark.parametrize("delimiter", ",;")
@pytest.mark.parametrize("preceding_count", [1, 300, 2000])
@pytest.mark.parametrize("field", ['"Big" Apple', '"Big," Apple', '""Big""', '"Big" '])
def test_malformed_quoted_field_is_rejected(
    tmp_path, small_fragments, delimiter, preceding_count, field
):
    content = "name,x\n" + "a,1.5\n" * preceding_count + f"{field},2\nz,3\n"
    with pytest.raises(ValueError, match=f"row {preceding_count + 2}: a quoted field"):
        read_content(tmp_path, content.replace(",", delimiter))


def test_read_blocks_matches_strict_csv_parser(monkeypatch):
    monkeypatch.setattr(text_records, "_BLOCK_LENGTH", 5)
    rng = np.random.default_rng(0)

    def parse_rows(*texts):
        return [r for t in texts for r in csv.reader(io.StringIO(t, ""), strict=True) if r]

    for _ in range(1000):
        text = "".join(rng.choice(list('aé "",,\n\r'), rng.integers(16)))
        blocks = text_records.read_blocks(io.StringIO(text, ""), text_records.Syntax(","), "")
        try:
            expected = parse_rows(text)
        except csv.Error:
            with pytest.raises(csv.Error):
                list(blocks)
        else:
            assert parse_rows(*(block.to_pybytes().decode() for block, _ in blocks)) == expected


def test_text_output_preserves_bytes(tmp_path):
    lines = [
        "\ufeff,größe,größe,x ,y,cluster",
        "007,NA,1.10,1.50,2e0,old",
        '+1,"a,""b""",丽埠, 3,4,',
        '=A1,"two\nlines",,5,6.0,null',
    ]
    points = read_content(tmp_path, "\n".join(lines), columns=["X", "y"])
    labeled = zip(lines, ["cluster_2", 0, 1, 2], strict=True)
    expected = "".join(f"{line},{label}\n" for line, label in labeled)
    assert write_output(points, tmp_path / "out.csv").read_bytes() == expected.encode()


def test_parquet_output_converts_only_lossless_columns(tmp_path):
    content = (
        "zip,country,n,ratio,version,long,x\n"
        "007,NA,12,0.5,1.10,12345678901234567890123,1.50\n"
        "123,,,2.0,1.1,1,2\n"
    )
    points = read_content(tmp_path, content, columns=["x"])
    assert pq.read_table(write_output(points, tmp_path / "out.parquet")).to_pydict() == {
        "zip": ["007", "123"],
        "country": ["NA", ""],
        "n": [12, None],
        "ratio": [0.5, 2.0],
        "version": ["1.10", "1.1"],
        "long": ["12345678901234567890123", "1"],
        "x": [1.5, 2.0],
        "cluster": [0, 1],
    }


@pytest.mark.parametrize("lazy", [False, True])
def test_incomplete_rows_keep_their_index(tmp_path, lazy):
    points = read_content(tmp_path, "x,y\n1,2\n,\n\nNA,3\n4,5\n", drop_missing=True, lazy=lazy)
    assert np.asarray(points.X).tolist() == [[1, 2], [4, 5]]
    assert (
        write_output(points, tmp_path / "a.csv").read_text()
        == "x,y,cluster\n1,2,0\n,,\nNA,3,\n4,5,1\n"
    )
    assert np.load(write_output(points, tmp_path / "a.npy")).tolist() == [0, -2, -2, 1]


@pytest.mark.parametrize("seed", range(25))
def test_random_table_round_trips(tmp_path, small_fragments, seed):
    rng = np.random.default_rng(seed)
    delimiter, mark = [(",", "."), (";", ","), ("\t", "."), ("\t", ","), (";", ".")][seed % 5]
    X = rng.normal(size=(rng.integers(3, 400), 2)) * 10.0 ** rng.integers(-8, 8)
    alphabet = list("ab 07,;\t\"'\n|#é\\")
    rows = [
        ["t" + "".join(rng.choice(alphabet, rng.integers(8)))]
        + [repr(value).replace(".", mark) for value in point]
        for point in X.tolist()
    ]
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter).writerows([["note", "x", "y"], *rows])

    points = read_content(tmp_path, buffer.getvalue())

    np.testing.assert_array_equal(points.X, X)
    with open(write_output(points, tmp_path / "out.tsv"), newline="", encoding="utf-8") as file:
        source = list(csv.reader(file, delimiter="\t"))[1:]
    assert source == [[*row, str(index)] for index, row in enumerate(rows)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[1.1, 2.1, 0.5]\n[1.2, 2.2, 0.5]\n", "not a plain number"),
        ("[[1.1e+00 2.1e+00 5.0e-01]\n [1.2e+00 2.2e+00 5.0e-01]]\n", "not a plain number"),
        ("(1.1, 2.1, 0.5),\n(1.2, 2.2, 0.5),\n", "not a plain number"),
        ("1.1 2.1 0.5;\n1.2 2.2 0.5;\n", "not a plain number"),
        ('"1,234.5","2,345.5"\n1.5,2.5\n3.5,4.5\n', "not a plain number"),
        ("[1e5, 2.1, .3]\n[2e5, 2.2, .4]\n", "not a plain number"),
        ("'1.1',2.1\n'1.2',2.2\n", "not a plain number"),
        ("1.1 1.0D+00\n1.2 2.0D+00\n", "not a plain number"),
        ("a 1,1 2,1\nb 1,2 2,2\n", "by commas, or by spaces"),
        ("x\n1,5\n2,5\n", "no header for the 2 columns"),
        ("0,pending,tbd\n1,1.5,2.5\n2,3.5,4.5\n", "could be data or column names"),
        ("pending,3\n1.5,2\n3.5,4\n", "could be data or column names"),
        ("4\n" + SPACES, "declares 4 rows, but has 3"),
        ("3 2\n" + SPACES, "could be data or the row count"),
        ("3\n1.5\n2.5\n9.5\n", "could be data or the row count"),
        ("0.5," * 200_000, "over 100,000 columns"),
    ],
    ids=lambda value: value[:20],
)
def test_ambiguous_text_is_rejected_with_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read_content(tmp_path, content)


@pytest.mark.parametrize(
    ("prefix", "options"),
    [(b"", {}), (b"", {"skip_rows": 1}), (b"x,y\n" + b"1,2\n" * 300, {}), (b'x,y\n1,"', {})],
    ids=["first", "skipped", "late", "quoted"],
)
def test_row_size_limit_applies_before_decompression(tmp_path, prefix, options):
    content = gzip.compress(prefix) + gzip.compress(b"0.5," * 2**20, 1) * 100
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="4 MB"):
            read_content(tmp_path, content, "line.csv.gz", **options)
        assert tracemalloc.get_traced_memory()[1] < 100 * 2**20
    finally:
        tracemalloc.stop()


def test_empty_field_between_spaces_after_sample_is_missing(tmp_path):
    content = "x y z\n" + "1.5 2.5 3.5\n" * 300 + "1.5  3.5\n"
    assert read_content(tmp_path, content, drop_missing=True).missing_row_count == 1


@pytest.mark.parametrize("suffix", ["csv", "tsv"])
def test_output_field_that_resembles_comment_round_trips(tmp_path, suffix):
    points = read_content(tmp_path, CLEAN.replace("\nb", '\n"# b"'))
    output = write_output(points, tmp_path / f"out.{suffix}")
    assert read_files(tmp_path, output, columns=["x", "y"]).X.tolist() == POINTS


@pytest.mark.parametrize("seed", range(10))
def test_aligned_text_with_comments_round_trips_across_blocks(tmp_path, small_fragments, seed):
    rng = np.random.default_rng(seed)
    X, newline = rng.normal(size=(400, 2)), ["\n", "\r\n", "\r"][seed % 3]
    names = ["".join(rng.choice(list('a #"\n\t'), 6)) for _ in X]
    lines = ["x y name"]
    for (x, y), name in zip(X.tolist(), names, strict=True):
        fields = [repr(x), repr(y), '"' + name.replace('"', '""') + '"', ""]
        lines.append("".join(rng.choice([" ", "   ", "\t"]) + field for field in fields))
        lines += ['# 1 2 "a'] * (rng.random() < 0.1)
    points = read_content(tmp_path, newline.join(lines), columns=["x", "y"])
    np.testing.assert_array_equal(points.X, X)
    output = write_output(points, tmp_path / "out.parquet")
    assert pq.read_table(output)["name"].to_pylist() == names


@pytest.mark.parametrize("row", ["", "1,500;2\n", "#a;2\n"])
def test_private_dialect_depends_only_on_header(tmp_path, row):
    (tmp_path / "in.csv").write_text("# title\nx;y\n" + row)
    context = table.ReadContext(table.ReadOptions(is_private=True), tmp_path, SERIAL)
    result = read_text(Location.from_path(tmp_path / "in.csv"), context)
    assert (result.numeric_columns, result.row_count) == (["x", "y"], len(row.splitlines()))
    assert all(fragment.get_decimal_mark("x") == "," for fragment in result.fragments)


@pytest.mark.parametrize("first_row", ["1.5,2.5", "a,2.5", "NA,2.5"])
def test_private_read_requires_header_option_for_numeric_first_row(tmp_path, first_row):
    with pytest.raises(HeaderError):
        read_content(tmp_path, f"{first_row}\n3.5,4.5\n", is_private=True)


def test_private_read_with_header_option_uses_comment_header(tmp_path):
    points = read_content(tmp_path, "# x y\n" + SPACES, is_private=True, header=True)
    assert (points.columns, points.X.tolist()) == (["x", "y"], POINTS)


def test_command_keeps_int64_coordinates_in_parquet(run_command):
    timestamps = [1_700_000_000_000_000_000 + offset for offset in (0, 1, 2, 100, 101, 102)]
    Path("in.csv").write_text("t\n" + "\n".join(map(str, timestamps)))
    run_command("cluster in.csv -o out.parquet --columns t --eps 2 --min-samples 2")
    expected = {"t": timestamps, "cluster": [0, 0, 0, 1, 1, 1]}
    assert pq.read_table("out.parquet").to_pydict() == expected


@pytest.mark.parametrize("body", ["1.5 2.5\n3.5 4.5\n", "1 2\n5 4\n"])
def test_comment_that_would_exclude_a_column_raises_error(tmp_path, body):
    with pytest.raises(ValueError, match="--columns ground,truth"):
        read_content(tmp_path, "# ground truth\n" + body)
    assert read_content(tmp_path, "# ground truth\n" + body, columns=["1", "2"]).X.shape == (2, 2)
    assert read_content(tmp_path, "# x y label\n1.5 2.5 1\n3.5 4.5 0\n").columns == ["x", "y"]
