import bz2
import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from w2v_spark.errors import UserError
from w2v_spark.settings import Settings
from w2v_spark.stages.read import source as read

ROWS = ["café au lait", "thé, vert"]
TEXT = "café au lait\nthé, vert\n"
CSV = 'id,text\n007,café au lait\n2,"thé, vert"\n'
JSONL = '{"text": "café au lait"}\n{"text": "thé, vert"}\n'


@pytest.fixture
def texts_in(spark, tmp_path):
    def write_and_read(files, path="", **options):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        settings = Settings(input=tmp_path / path, **options)
        read.check_source(settings)
        frame = read.filter_rows(read.read_source(spark, settings), settings)
        with read.plain_read_errors():
            rows = frame.select(read.text_column(frame, settings.text_column)).collect()
        return sorted(row[0] for row in rows if row[0])

    return write_and_read


CLEAN = {
    "bom_and_crlf": ({"a.txt": "\ufeff" + TEXT.replace("\n", "\r\n\r\n")}, {}),
    "tree": (
        {
            "a.gz": gzip.compress(ROWS[0].encode()),
            "x/y/b.txt.bz2": bz2.compress(ROWS[1].encode()),
            **dict.fromkeys(["_SUCCESS", ".hidden.csv", ".git/config"], "junk"),
        },
        {},
    ),
    "literal_path": ({"a [1] 5%.csv": CSV, "a 1 5%.csv": "junk"}, {"path": "a [1] 5%.csv"}),
    "glob": ({"a.txt": TEXT, "b.md": "junk"}, {"path": "*.txt"}),
    "partitions": ({"day=1/a.txt": TEXT, "day=2/a.txt": "junk"}, {"where": "day = 1"}),
    "utf16_text": ({"a.txt": TEXT.encode("utf-16")}, {"encoding": "UTF-16"}),
    "headers_differ": (
        {
            "0.csv": "\n",
            "a [1].csv": '\ufeff" Text ",ID\r\ncafé au lait,1,\r\n\r\n',
            "b.csv": 'id,text\n2,"thé, vert"\n3\n',
        },
        {"text_column": "TEXT"},
    ),
    "legacy_semicolons": (
        {"a.csv": "id;text\n1;café au lait\n2;thé, vert".encode("cp1252")},
        {"separator": ";", "encoding": "windows-1252"},
    ),
    "mixed_line_ends_by_line": (
        {"a.csv": 'id,text\r\n1,café au lait\n2,"thé, vert"\n'},
        {"reader_options": {"multiLine": False}},
    ),
    "tsv_without_header": (
        {"a.tsv": "1\tcafé au lait\n2\tthé, vert"},
        {"reader_options": {"header": False}, "text_column": "_c1"},
    ),
    "jsonl": ({"a.jsonl": "\ufeff" + JSONL + '\n{"text": null}\n{}'}, {}),
}


@pytest.mark.parametrize("case", CLEAN)
def test_files_as_people_save_them_give_the_clean_rows(texts_in, case):
    files, options = CLEAN[case]
    assert texts_in(files, **options) == ROWS


REFUSED = {
    "--separator": ({"a.csv": "id;text\n1;a b"}, {}),
    "title above the header": ({"a.csv": "Export\n" + CSV}, {}),
    "found: 'Export'.*title": ({"a.csv": "Export,\n" + CSV}, {}),
    "Save it as UTF-8": ({"a.csv": CSV.encode("utf-16")}, {}),
    "found: 'id', 'text'": ({"a.csv": CSV}, {"text_column": "body"}),
    "a.csv mixes line ends": ({"a.csv": "id,text\r\n" + "1,a\r\n" * 99 + "1,b\n" * 50}, {}),
    "a file mixes line ends": ({"a.csv": "id,text\r\n" + "1,a\n" * 30_000}, {}),
    "different columns": ({"a.csv": CSV, "b.csv": "id,body\n1,a"}, {}),
    "JSON object a line": ({"a.jsonl": JSONL.encode("utf-16")}, {}),
    "mixes formats": ({"a.csv": CSV, "README.md": "hello"}, {}),
    "Unpack": ({"a.zip": "PK"}, {"path": "a.zip"}),
    "does not exist": ({}, {"path": "*.{a,b}"}),
    "no data": ({"_SUCCESS": ""}, {}),
    "--where": ({"a.txt": TEXT}, {"where": "nothing >"}),
    "--encoding": ({"a.csv": CSV}, {"encoding": "klingon"}),
    "cut short": ({"a.gz": gzip.compress(TEXT.encode())[:-12]}, {}),
    "another format": ({"a.parquet": TEXT}, {}),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_refusal_is_one_line_that_names_the_cause(texts_in, message):
    files, options = REFUSED[message]
    with pytest.raises(UserError, match=message) as refusal:
        texts_in(files, **options)
    assert "\n" not in str(refusal.value)


def test_csv_values_are_as_written(texts_in):
    csv = 'text\n007\n"7"" disc\nC:\\"\n'
    assert texts_in({"a.csv": csv}) == ["007", '7" disc\nC:\\']


@pytest.mark.parametrize(
    ("name", "content"), [("a.csv", CSV + "1,a\n" * 40 + "1,a,b"), ("a.jsonl", JSONL * 21 + "{")]
)
def test_a_few_malformed_rows_are_reported(spark, tmp_path, caplog, name, content):
    (tmp_path / name).write_text(content, encoding="utf-8")
    assert read.read_input(spark, Settings(input=tmp_path)).malformed_rows == 1
    assert "1 of 43 rows are malformed" in caplog.text


def test_parquet_and_catalog_tables_keep_their_arrays(spark, tmp_path):
    pq.write_table(pa.table({"id": [1], "a.b": [["x y", "z"]]}), tmp_path / "a.parquet")
    read.read_source(spark, Settings(input=tmp_path)).createOrReplaceTempView("token_arrays")
    frame = read.read_source(spark, Settings(table="token_arrays"))
    assert frame.select(read.text_column(frame, None)).first()[0] == ["x y", "z"]
    with pytest.raises(UserError, match="holds bigint"):
        read.text_column(frame, "id")


def test_a_missing_input_is_refused_without_spark(tmp_path):
    with pytest.raises(UserError, match="does not exist"):
        read.check_source(Settings(input=(tmp_path / "none").as_uri()))
    with pytest.raises(UserError, match="nothing to read"):
        read.check_source(Settings())
