import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import rows_of

from tailrank.engine import InputError
from tailrank.engine.graph.facts import read_facts
from tailrank.engine.graph.summary import summarise

ROWS = [("NA", "inv_x", "007"), ("007", "null", "1e5"), ("Zoë O'Neil", "x_inverse", '5" disk, old')]
TSV = "".join("\t".join(row) + "\n" for row in ROWS)
CSV = 'NA,inv_x,007\n007,null,1e5\nZoë O\'Neil,x_inverse,"5"" disk, old"\n'


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("clean.tsv", TSV),
        ("windows.txt", "\ufeff" + TSV.replace("\n", "\r\n")),
        ("unended.tsv", TSV.rstrip()),
        ("gaps.tsv", "\n" + TSV.replace("\n", "\n\t\t\n  \n")),
        ("padded.tsv", TSV.replace("\t", " \t ").replace("\n", " \t\n")),
        ("header.tsv", "Subject\tPredicate\tObject\n" + TSV),
        (
            "reordered.tsv",
            "tail\tnote\thead\trelation\n" + "".join(f"{t}\tx\t{h}\t{r}\n" for h, r, t in ROWS),
        ),
        ("commas.csv", CSV),
        ("semicolons.csv", "source;type;target\n" + CSV.replace(",", ";").replace("disk;", "disk,")),
        ("padded.csv", CSV.replace("007,null", '"007" , null')),
        ("label.tsv", "source\ttarget\tlabel\n" + "".join(f"{h}\t{t}\t{r}\n" for h, r, t in ROWS)),
        ("objects.jsonl", "\n".join(json.dumps({"head": h, "relation": r, "tail": t}) for h, r, t in ROWS)),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_facts(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert rows_of(read_facts(tmp_path / name)) == set(ROWS)


def test_gzip_and_parquet(tmp_path):
    (tmp_path / "facts.tsv.gz").write_bytes(gzip.compress(TSV.encode()))
    pq.write_table(
        pa.table(list(map(list, zip(*ROWS, strict=True))), ["head", "relation", "tail"]),
        tmp_path / "f.parquet",
    )
    assert (
        rows_of(read_facts(tmp_path / "facts.tsv.gz"))
        == rows_of(read_facts(tmp_path / "f.parquet"))
        == set(ROWS)
    )


@pytest.mark.parametrize(
    ("name", "text", "row"),
    [
        ("spaces.txt", "a  r b\n", ("a", "r", "b")),
        ("initials.csv", "Smith, J.;knows;Doe, A.\n", ("Smith, J.", "knows", "Doe, A.")),
        ("quotes.tsv", '"a\tr\tb"\n', ('"a', "r", 'b"')),
        ("numbers.jsonl", '{"head": 1.50, "relation": "r", "tail": 7}\n', ("1.50", "r", "7")),
        ("no-header.tsv", "source\ttype\tAda\n", ("source", "type", "Ada")),
    ],
)
def test_fields_stay_as_typed(tmp_path, name, text, row):
    (tmp_path / name).write_text(text)
    assert rows_of(read_facts(tmp_path / name)) == {row}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("short.tsv", b"a\tr\tb\n\nc\tr\n", "short.tsv, line 3: the tail is missing"),
        ("long.tsv", b"a\tr\tb\nc\tr\td\te\n", "long.tsv, line 2: found 4 fields"),
        ("title.csv", b"My facts\na,r,b\n", "title.csv, line 1: found only 'My facts'"),
        ("link.csv", b"head,tail,link\na,b,r\n", "no relation column"),
        ("own.csv", b"head,relation,tail,Candidates\na,r,,b\n", "only JSON Lines and Parquet"),
        ("hole.tsv", b"a\t\tb\n", "hole.tsv, line 1: the relation is missing"),
        ("late.tsv", b"a\tr\tb\n" * 20_000 + b"oops\n", "late.tsv, line 20001"),
        ("spans.csv", b'"a\nb",r,c\nx,r,y\nx,r,y\nd,r\n', "spans.csv, line 5"),
        ("open.csv", b'a,r,b\n"c,r,d\ne,r,f\n', "open.csv, line 2: broken quoting"),
        ("broken.jsonl", b'["a", "r", "b"]\n{"head"\n', "broken.jsonl, line 2: not valid JSON"),
        ("latin.tsv", "Zoë\tr\tb\n".encode("latin-1"), "not UTF-8"),
        ("wide.tsv", "a\tr\tb\n".encode("utf-16"), "not UTF-8"),
        ("empty.tsv", b"\n", "holds no facts"),
        ("only-header.csv", b"head,relation,tail\n", "holds no facts"),
        ("text.parquet", b"a\tr\tb\n", "cannot read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_an_error_that_says_where(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_facts(tmp_path / name)


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        read_facts(tmp_path / "absent.tsv")
    with pytest.raises(InputError, match="cannot read"):
        read_facts(tmp_path)


def test_a_first_row_that_may_be_a_header_is_reported(tmp_path, caplog):
    (tmp_path / "facts.tsv").write_text("e1\trel\te2\n" + TSV)
    assert len(read_facts(tmp_path / "facts.tsv").triples) == 4
    assert "If it is a header" in caplog.text


def test_quoted_tsv_cells_are_reported(tmp_path, caplog):
    (tmp_path / "facts.tsv").write_text('"a"\t"r"\t"b"\n')
    assert rows_of(read_facts(tmp_path / "facts.tsv")) == {('"a"', '"r"', '"b"')}
    assert "in quotes" in caplog.text


def test_duplicates_merge_and_self_loops_are_counted(tmp_path):
    (tmp_path / "facts.tsv").write_text("a\tr\tb\na\tr\tb\na\tr\ta\nA\tr\tb\n")
    summary = summarise(read_facts(tmp_path / "facts.tsv"))
    assert (
        summary.items()
        >= {"facts": 3, "entities": 3, "relations": 1, "duplicates": 1, "self_loops": 1}.items()
    )
