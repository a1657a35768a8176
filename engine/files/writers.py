"""Streams Arrow tables to TSV, CSV, JSON Lines or Parquet, by the file's ending."""

import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from tailrank.engine.errors import InputError
from tailrank.engine.files.atomic import check_writable, replacing
from tailrank.engine.files.rows import FilePath

_FACTS_AT_ONCE = 1 << 18
_FORMULA_START = r'^([\s"]*[=+\-@])'


def _as_spreadsheet_text(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(texts, _FORMULA_START, r"'\1")


def unescaped(name: str) -> str:
    return name[1:] if name.startswith("'") and re.match(_FORMULA_START, name[1:]) else name


def _tsv_cells(texts: pa.Array) -> pa.Array:
    texts = _as_spreadsheet_text(texts)
    for control, escape in (("\t", r"\t"), ("\n", r"\n"), ("\r", r"\r")):
        texts = pc.replace_substring(texts, control, escape)
    return texts


def _csv_cells(texts: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(
        '"', pc.replace_substring(_as_spreadsheet_text(texts), '"', '""'), '"', ""
    )


def _json_cells(texts: pa.Array) -> pa.Array:
    return pa.array([json.dumps(text, ensure_ascii=False) for text in texts.to_pylist()], pa.string())


def _as_text(column: pa.Array, escape: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Names repeat, so each is escaped only once."""
    if not (pa.types.is_string(column.type) or pa.types.is_dictionary(column.type)):
        return column.cast(pa.string())
    coded = pc.dictionary_encode(column)
    return escape(coded.dictionary).take(coded.indices)


def _cells(table: pa.Table, escape: Callable[[pa.Array], pa.Array]) -> list[pa.Array]:
    return [_as_text(column.combine_chunks(), escape).fill_null("") for column in table.columns]


def _as_json(values: pa.Array) -> pa.Array:
    """A column at a time, since making Python objects of explanations costs more than finding them."""
    if pa.types.is_struct(values.type):
        parts: list[pa.Array | str] = []
        for field, column in zip(values.type, values.flatten(), strict=True):
            parts += [(", " if parts else "") + f'"{field.name}": ', _as_json(column)]
        texts = pc.binary_join_element_wise("{", *parts, "}", "")
    elif pa.types.is_list(values.type):
        items = pa.ListArray.from_arrays(values.offsets, _as_json(values.values))
        texts = pc.binary_join_element_wise("[", pc.binary_join(items, ", "), "]", "")
    else:
        texts = _as_text(values, _json_cells)
    return pc.if_else(values.is_valid(), texts, "null") if values.null_count else texts


def _lines(table: pa.Table, suffix: str) -> pa.Buffer:
    if suffix in (".jsonl", ".ndjson"):
        lines = _as_json(table.to_struct_array().combine_chunks())
    elif suffix == ".csv":
        lines = pc.binary_join_element_wise(*_cells(table, _csv_cells), ",")
    else:
        lines = pc.binary_join_element_wise(*_cells(table, _tsv_cells), "\t")
    lines = lines.cast(pa.large_string())
    whole = pa.LargeListArray.from_arrays([0, len(lines)], lines)
    return pc.binary_join(whole, pa.scalar("\n", pa.large_string()))[0].as_buffer()


_SEPARATORS = {".tsv": "\t", ".txt": "\t", ".csv": ",", ".jsonl": None, ".ndjson": None, ".parquet": None}


def check_output(path: FilePath, inputs: Iterable[FilePath | None] = ()) -> None:
    """Refuse, before any work is done, an output that cannot be written or would replace an input."""
    target = Path(path)
    if target.suffix.lower() not in _SEPARATORS or target.is_dir():
        raise InputError(f"{path}: name an output file that ends in .tsv, .csv, .jsonl or .parquet")
    check_apart(path, inputs)


def check_apart(path: FilePath, inputs: Iterable[FilePath | None]) -> None:
    target = Path(path)
    check_writable(target)
    if target.exists() and any(other and Path(other).exists() and target.samefile(other) for other in inputs):
        raise InputError(f"{path} is also an input; choose another output file")


def holds_records(path: FilePath) -> bool:
    """Whether a file of this name keeps names exactly, and can nest values."""
    return not _SEPARATORS[Path(path).suffix.lower()]


def first_changed_name(table: pa.Table) -> str | None:
    """A name that would not read back the same from TSV or CSV."""
    for column in table.columns:
        names = pc.unique(column)
        for name in names.filter(pc.not_equal(pc.utf8_trim_whitespace(_tsv_cells(names)), names))[
            :1
        ].to_pylist():
            return str(name)
    return None


def write_facts(path: FilePath, table: pa.Table) -> None:
    """Write facts that will read back unchanged, or refuse."""
    check_output(path)
    if not holds_records(path) and (name := first_changed_name(table)) is not None:
        raise InputError(
            f"{path} cannot keep the name {name!r} exactly; name a file that ends in .jsonl or .parquet"
        )
    write_tables(
        path,
        table.schema,
        (table.slice(start, _FACTS_AT_ONCE) for start in range(0, len(table), _FACTS_AT_ONCE)),
    )


def write_tables(
    path: FilePath, schema: pa.Schema, tables: Iterable[pa.Table], scratch: Path | None = None
) -> None:
    """The file appears only when the last table is in it. Columns of text may come dictionary-encoded."""
    check_output(path)
    suffix = Path(path).suffix.lower()
    with replacing(path, scratch) as partial:
        if suffix == ".parquet":
            import pyarrow.parquet as pq

            with pq.ParquetWriter(partial, schema) as writer:
                for table in tables:
                    writer.write_table(table.cast(schema))
            return
        with partial.open("wb") as file:
            if separator := _SEPARATORS[suffix]:
                file.write(f"{separator.join(schema.names)}\n".encode())
            for table in filter(len, tables):
                file.writelines([_lines(table, suffix), b"\n"])
