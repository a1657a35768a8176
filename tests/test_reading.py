import gzip
import json

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import rows_of

from tailrank.engine import InputError
from tailrank.engine.files.contents import read_labels, read_types
from tailrank.engine.files.header import Reading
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
        ("titled.csv", "Our facts,,\nExported on Monday, by hand\n\nHEAD,Relation,tail\n" + CSV),
        ("lists.csv", "head,relation,tail,tags\n" + CSV.replace("\n", ",x;y;z\n")),
        ("marks.tsv", "head\trelation\ttail\n" + TSV + "\ufeffHead\tRelation\tTail\n" + TSV),
        ("joined.tsv", 2 * ("head\trelation\ttail\n" + TSV)),
        ("neo4j.csv", "from:START_ID(Thing),:TYPE,:END_ID(Thing),since:int\n" + CSV.replace("\n", ",1999\n")),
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
        ("late-header.tsv", b"a\tr\tb\nhead\trelation\ttail\n", "line 2: this looks like a header"),
        ("spaces.csv", b":START_ID(A),:TYPE,:END_ID(B)\n1,r,1\n", "both of the ID spaces A and B"),
        ("broken.ttl", b"<a> <r> <b> .\n<a> <r> .\n", "broken.ttl, line 2: not valid Turtle"),
        ("text.xlsx", b"a\tr\tb\n", "as a workbook"),
        (
            "half.csv",
            b"source,relation,destination\na,r,b\n",
            "no tail column; name the three with --columns",
        ),
        ("keys.jsonl", b'{"from": "a", "link": "r", "to": "b"}', "line 1: expected the keys"),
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


@pytest.mark.parametrize("first", ["e1\tlink\te2", "0\t1\t2", "NA\tRelation\tFirm"])
def test_a_first_row_that_may_be_a_header_is_reported(tmp_path, caplog, first):
    (tmp_path / "facts.tsv").write_text(f"{first}\n{TSV}")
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


def test_a_workbook(tmp_path, caplog):
    book = openpyxl.Workbook()
    for row in [
        ["Our facts"],
        [],
        [None, "Object", "note", "Subject", "Predicate"],
        *([None, t, 1, h, r] for h, r, t in ROWS),
        [None, 7, None, 1.5, "r"],
    ]:
        book.active.append(row)
    book.create_sheet("More").append(["x", "y", "z"])
    book.save(tmp_path / "facts.xlsx")
    assert rows_of(read_facts(tmp_path / "facts.xlsx")) == {*ROWS, ("1.5", "r", "7")}
    assert "not ['More']" in caplog.text


def test_rdf(tmp_path, caplog):
    turtle = """\ufeff@prefix : <http://e/> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
        :a a :T ; :r :b, [ :r :a ] ; rdfs:label "Ah"@de, "Ada"@en ; :age 7 ."""
    (tmp_path / "facts.ttl").write_text(turtle)
    (tmp_path / "more.nt.gz").write_bytes(gzip.compress(b"<http://e/b> <http://e/r> _:x .\r\n"))
    facts = read_facts(tmp_path / "facts.ttl", tmp_path / "more.nt.gz")
    assert (len(facts.triples), facts.literals) == (5, 3)
    assert sum(name.startswith("_:") for name in facts.entities.texts) == 2
    assert "3 statement(s) with a literal" in caplog.text
    assert read_labels(tmp_path / "facts.ttl") == {"http://e/a": "Ada"}
    (tmp_path / "blank.nt").write_text(
        '_:x <e:r> _:y .\n_:y <http://www.w3.org/2000/01/rdf-schema#label> "Y" .\n'
    )
    assert [tail for *_, tail in rows_of(read_facts(tmp_path / "blank.nt"))] == list(
        read_labels(tmp_path / "blank.nt")
    )
    assert read_types(tmp_path / "facts.ttl") == {"http://e/T": ["http://e/a"]}


def test_tables_in_memory():
    frame = pd.DataFrame(ROWS, columns=["Subject", "Predicate", "Object"]).assign(note=[1, "x", None])
    for source in (
        ROWS,
        iter(ROWS),
        [("Tail", "Relation", "Head"), *(row[::-1] for row in ROWS)],
        frame,
        pd.DataFrame(ROWS),
        pa.Table.from_pandas(frame.iloc[:, 2::-1]),
    ):
        assert rows_of(read_facts(source)) == set(ROWS)
    named = pd.DataFrame({"b": [7.0], "link": ["r"], "a": ["x"]})
    assert rows_of(read_facts(named, reading=Reading.of("a,link,b"))) == {("x", "r", "7")}
    for source, message in (
        (named, "expected the columns"),
        (pd.DataFrame([("a", "r", float("nan"))]), "row 1: the tail is missing"),
        ([("a", "r", "b"), ("a", "r", 7)], "row 2: the tail must be text"),
        (7, "expected a file"),
    ):
        with pytest.raises(InputError, match=message):
            read_facts(source)


def test_columns_and_encoding(tmp_path):
    path, rows = tmp_path / "facts.csv", {("Zoë", "knows", "Bo")}
    path.write_bytes("To,How,From\nBo,knows,Zoë\n".encode("cp1252"))
    assert rows_of(read_facts(path, reading=Reading.of("from, how, to", "cp1252"))) == rows
    with pytest.raises(InputError, match="--encoding"):
        read_facts(path)
    with pytest.raises(InputError, match="no header has the columns a, b, c"):
        read_facts(path, reading=Reading.of("a,b,c", "cp1252"))
    path.write_text("Source,Target,Type,Label\nZoë,Bo,Directed,knows\n", encoding="utf-8")
    assert rows_of(read_facts(path, reading=Reading.of("1,4,2"))) == rows
    with pytest.raises(InputError, match="no header has the columns Source, Lable"):
        read_facts(path, reading=Reading.of("Source,Lable,Target"))
    path.write_bytes("Bo\t1999\tZoë\tknows\n".encode("utf-16"))
    assert rows_of(read_facts(path, reading=Reading.of("3,4,1", "utf-16"))) == rows
    for columns, encoding, message in (
        ("a,b", "utf-8", "columns must name"),
        (None, "klingon", "unknown encoding"),
    ):
        with pytest.raises(InputError, match=message):
            Reading.of(columns, encoding)


def test_labels_and_types(tmp_path):
    path = tmp_path / "nodes.csv"
    path.write_text("key:ID,name,:LABEL\n1,Ada,Person;Author\n2,,Person\n")
    assert read_labels(path) == {"1": "Ada"}
    assert read_types(path) == {"Person": ["1", "2"], "Author": ["1"]}
    path.write_text("1\tAda\n2\tBo\n1\tCy\n")
    with pytest.raises(InputError, match="line 3: '1' already has the label 'Ada'"):
        read_labels(path)
