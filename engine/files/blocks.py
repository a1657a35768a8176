"""What every reader gives."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from tailrank.engine.arrays import Ints


class Block(NamedTuple):
    cells: pa.Table  # a text column for each of the layout's ("" where empty), and maybe candidates
    numbers: Ints  # (rows,) where each row is in its file, from 1
    problems: dict[int, str]  # what is wrong with the rows that are malformed
    unit: str = "line"
    headings: Sequence[str] | None = ()  # of the columns that were taken; None if the file may lack a header
    literals: int = 0  # RDF statements that were left out

    def place(self, row: int) -> str:
        return f"{self.unit} {self.numbers[row]}"
