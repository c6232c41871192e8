"""Reading tables in any format, and writing them so that they read back the same."""

import gzip
import json
import os
import zipfile
from datetime import date
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from good_dist.config.schema import DataConfig
from good_dist.io.columns import FILE, LINE, ColumnSpec
from good_dist.io.delimited import BATCH_ROWS
from good_dist.io.results import write_table
from good_dist.io.tables import read_table
from good_sharding.errors import UserError
from helpers import ODD_IDS, write

pytestmark = pytest.mark.filterwarnings("ignore:Read ")

SPEC = ColumnSpec(["item", "context"], ["name"])
CLEAN = 'item,context,name\n00123,NA,"Crème, 12"" brûlée"\n1e5,Österreich,\n'
ROWS = [("00123", "NA", 'Crème, 12" brûlée'), ("1e5", "Österreich", None)]
SAVED_AS = {
    "clean": CLEAN.encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "title": ("Sales, by item\n\n" + CLEAN + "\n,,\n").encode(),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "utf-16 with no mark": CLEAN.encode("utf-16-be"),
    "padded": CLEAN.replace("NA", "NA\0\0").encode(),
    "fenced": f"```csv\n{CLEAN}```\n".encode(),
    "sql client": (CLEAN.replace("name\n", "name\n----,-------,----\n") + "\n(2 rows affected)\n").encode(),
    "spaces": 'A title\nitem   context name\n00123  NA "Crème, 12"" brûlée" \n 1e5 Österreich\n'.encode(),
    "semicolons": 'Name; Context ;ITEM;x\nCrème, 12" brûlée;NA; 00123 ;1\n;Österreich;1e5\n'.encode(),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_reads_the_same_however_it_was_saved(form):
    Path("t.csv").write_bytes(SAVED_AS[form])
    assert read_table("t.csv", SPEC).rows() == ROWS


def test_a_folder_joins_files_of_any_format_and_column_order():
    Path("d").mkdir()
    Path("d/1.csv.gz").write_bytes(gzip.compress(b"context,item\nx,007\n"))
    pl.DataFrame({"item": [123], "context": ["y"]}).write_parquet("d/2.parquet")
    pl.DataFrame({"item": [45.0], "context": ["z"]}).write_excel("d/3.xlsx")
    Path("d/README.md").write_text("not a table")
    expected = [("007", "x"), ("123", "y"), ("45", "z")]
    with pytest.warns(UserWarning, match="not read: README.md"):
        assert read_table("d", SPEC).rows() == read_table("d/[0-9]*", SPEC).rows() == expected


def test_dates_join_text_across_files():
    write("1.csv", "time\n2020-01-02")
    pl.DataFrame({"time": [date(2020, 3, 4)]}).write_parquet("2.parquet")
    assert read_table(".", ColumnSpec(["time"]))["time"].to_list() == ["2020-01-02", "2020-03-04"]


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.csv.gz", "t.tsv.xz", "t.parquet", "t.xlsx"])
def test_odd_ids_survive_writing_and_reading(name):
    items = [*ODD_IDS, "=1+1", "'=quoted", "-5", "@home", 'a,"b"', "l'eau"]
    write_table(pl.DataFrame({"item": items}), Path(name))
    assert read_table(name, ColumnSpec(["item"]))["item"].to_list() == items


IDS = st.text("aZ019 '\"=+-@,;|\t\n\\{}.é中", min_size=1, max_size=6).filter(
    lambda text: text == text.strip()
)


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.parquet", "t.xlsx"])
@given(st.lists(st.tuples(IDS, IDS), min_size=1, max_size=5))
def test_random_ids_survive_writing_and_reading(name, pairs):
    write_table(pl.DataFrame(pairs, ["src", "dst"], orient="row"), Path(name))
    assert read_table(name, ColumnSpec(["src", "dst"])).rows() == pairs


def test_a_workbook_holds_text_cells_only():
    write_table(pl.DataFrame({"item": ["=1+1", "{=1+1}", "http://shop.example", "007"]}), Path("t.xlsx"))
    with zipfile.ZipFile("t.xlsx") as book:
        sheet = book.read("xl/worksheets/sheet1.xml").decode()
    assert sheet.count('t="s"') == 5
    assert "<f" not in sheet


def test_no_text_cell_starts_a_formula():
    write_table(pl.DataFrame({"item": ["=SUM(A1)", "+1", "plain"], "score": -1.5}), Path("t.csv"))
    assert Path("t.csv").read_text().splitlines()[1:] == ["'=SUM(A1),-1.5", "'+1,-1.5", "plain,-1.5"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sku;context\n1;x", 'no column "item". Its columns are sku, context'),
        ("", "It is empty"),
        ("item,context,Item\n1,x,2", 'several columns named "item"'),
        ("item,context\n1,x\n2,y,z", "line 3 has 3 cells, more than its header: 2,y,z"),
        ("Sales\nitem,context\n1,x\n2,y,z,w", "line 4 has 4 cells"),
        ('item,context,size\n1,x,"big\n2,y,small\n3,z,12"', 'stray quote before "big"'),
        ('item,context\n1,"x\n2,y', 'line 2 has a stray quote before "x"'),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(text, message):
    Path("t.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        read_table("t.csv", SPEC)


@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx", "t.csv.gz"])
def test_a_file_of_the_wrong_kind_is_refused(name):
    with pytest.raises(UserError, match=f"{name} cannot be read"):
        read_table(write(name, CLEAN), SPEC)


def test_a_little_chinese_in_utf_8_is_not_taken_for_windows_1252():
    write("t.csv", 'item,vector\n007,"[0.5, -2.25]"\n离拱娥滑,"[1.5, 1000.5]"\nNA,"[3, 0]"')
    assert read_table("t.csv", ColumnSpec(["item"]))["item"][1] == "离拱娥滑"


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1250", "Wrocław śledź jabłko mąka"),
        ("cp1250", "Plzeň máslo řízek čaj"),
        ("cp1250", "Poznań Kraków Gdańsk"),
        ("cp1254", "İzmir Eskişehir"),
        ("euc_jp", "東京 大阪 さいたま"),
        ("cp1257", "Rīga Liepāja Šiauliai"),
        ("cp1251", "Казань сыр молоко"),
        ("gbk", "上海 苹果 大米"),
        ("shift_jis", "大阪 りんご 牛乳"),
        ("cp949", "부산 우유 사과"),
        ("cp1252", "Logroño jamón piña"),
        ("cp1252", "Köln Käse Weißbier"),
        ("cp1252", "Århus smør blåbær"),
        ("cp1252", "Nîmes café pâté"),
        ("cp1252", "España"),
    ],
)
def test_a_legacy_encoding_is_detected_and_shown_by_a_word(encoding, words):
    items = [*map(str, range(50_000)), *words.split()]  # the first word comes late
    Path("t.csv").write_bytes("\n".join(["item", *items]).encode(encoding))
    with pytest.warns(UserWarning, match=f'Read t.csv as .*"({words.replace(" ", "|")})"'):
        assert read_table("t.csv", ColumnSpec(["item"]))["item"].to_list() == items


@pytest.mark.parametrize("encoding", ["koi8_r", "utf-8"])
def test_the_settings_settle_what_a_file_leaves_open(encoding):
    Path("t.csv").write_bytes(("item~context\n" + "чай~Юг, 1").encode(encoding))
    remarks = []
    data = DataConfig(encoding="koi8_r", delimiter="~")
    assert read_table("t.csv", ColumnSpec(["item", "context"], data=data, say=remarks.append)).rows() == [
        ("чай", "Юг, 1")
    ]
    assert "with ~ between cells" in remarks[0]


def test_plain_text_is_read_without_a_remark_and_files_alike_share_one():
    remarks = []
    spec = ColumnSpec(["item", "context"], say=remarks.append)
    for number in range(9):
        write(f"{number}.csv", f"item{';' if number else ','}context\né{number}")
    read_table("*.csv", spec)
    assert len(remarks) == 1
    assert remarks[0].endswith("3.csv and 5 more with semicolons between cells.")


@pytest.mark.parametrize("name", ["t.jsonl", "t.ndjson.gz", "t.json"])
def test_json_is_read_with_its_numbers_as_text_and_its_lists_as_rows(name):
    records = [{"item": [7, 8], "context": 2**63 - 1}, {"context": 5, "item": [9], "name": "Tea"}]
    text = json.dumps(records) if name == "t.json" else "\n".join(map(json.dumps, records))
    Path(name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode("utf-8-sig"))
    assert read_table(name, SPEC).rows() == [
        ("7", str(2**63 - 1), None),
        ("8", str(2**63 - 1), None),
        ("9", "5", "Tea"),
    ]


def test_each_row_knows_its_line_whatever_lies_above_it():
    lines = ["Sales", "item,context"]
    expected = []
    for number in range(4 * BATCH_ROWS):
        expected.append((str(number), "t.csv", len(lines) + 1))
        lines += {3: [f'{number},"two', 'lines"'], 2 * BATCH_ROWS + 5: [f"{number},x", "", "# note"]}.get(
            number, [f"{number},x"]
        )
    Path("t.csv").write_text("\n".join(lines))
    rows = read_table("t.csv", ColumnSpec(["item", "context"], keeps_places=True))
    assert rows.select("item", FILE, LINE).rows() == expected


def test_a_row_of_a_workbook_knows_its_sheet_and_number():
    pl.DataFrame({"item": ["a", "b"]}).write_excel("t.xlsx", "May", position="C4")
    rows = read_table("t.xlsx", ColumnSpec(["item"], keeps_places=True))
    assert rows.select(FILE, LINE).row(1) == ('The sheet "May" of t.xlsx', 6)


def test_a_path_gives_the_columns_that_a_file_lacks():
    Path("d/Context=New%20York").mkdir(parents=True)
    write("d/Context=New%20York/may.csv", "item\na")
    Path("d/Context=New%20York/june.csv.gz").write_bytes(gzip.compress(b"item,context\na,Boston"))
    rows = read_table("d", ColumnSpec(["item", "context", "file"]))
    assert rows.select("context", "file").rows() == [("Boston", "june"), ("New York", "may")]


def test_a_pipe_is_read():
    reading, writing = os.pipe()
    os.write(writing, CLEAN.encode())
    os.close(writing)
    assert read_table(f"/dev/fd/{reading}", SPEC).rows() == ROWS
    os.close(reading)


def test_a_short_row_that_starts_with_an_order_number_is_no_comment():
    write("t.csv", "item,context,name\n#1001,x\n# a comment\n#1002,y,Tea")
    assert read_table("t.csv", SPEC).rows() == [("#1001", "x", None), ("#1002", "y", "Tea")]


def test_a_markdown_table_is_read_without_its_rule():
    write("t.md", "| item | context |\n|---|:---:|\n| a | x |")
    assert read_table("t.md", SPEC).rows() == [("a", "x")]


@pytest.mark.parametrize("name", ["000000_0", "t.parquet.gzip"])
def test_parquet_is_read_whatever_its_name(name):
    pl.DataFrame({"item": ["a"], "context": ["x"]}).write_parquet(name)
    assert read_table(name, SPEC).rows() == [("a", "x")]


def test_bytes_that_do_not_fit_the_encoding_are_shown():
    Path("t.csv").write_bytes(b"item,context\ncaf\xe9,x")
    with pytest.raises(UserError, match=r"caf\\xe9,x.*data\.encoding"):
        read_table("t.csv", ColumnSpec(["item"], data=DataConfig(encoding="utf-8")))
