"""Names and their numbers."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from tailrank.engine.arrays import Ints
from tailrank.engine.errors import UnknownNameError

_LONGEST_SHOWN = 200


class Names:
    """The names of entities or of relations, numbered by position. They are opaque and case-sensitive."""

    def __init__(self, kind: str, texts: list[str]) -> None:
        self.kind = kind
        self.texts = texts

    def __len__(self) -> int:
        return len(self.texts)

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {text: number for number, text in enumerate(self.texts)}

    def find(self, texts: Iterable[str]) -> Ints:
        """The number of each name, or -1."""
        numbers = self.numbers
        return np.array([numbers.get(text, -1) for text in texts], np.int64)

    def unknown(self, text: str, suggest: bool = True) -> UnknownNameError:
        """The error for a name that is not here. Suggesting near matches scans every name."""
        from rapidfuzz import fuzz, process

        text = text[:_LONGEST_SHOWN]
        message = f"unknown {self.kind} {text!r}"
        if suggest:
            near = process.extract(
                text, self.texts, scorer=fuzz.ratio, processor=str.casefold, limit=3, score_cutoff=60
            ) or process.extract(text, self.texts, scorer=fuzz.partial_ratio, limit=3, score_cutoff=90)
            if near:
                message += f"; did you mean {' or '.join(repr(match[0][:_LONGEST_SHOWN]) for match in near)}?"
        return UnknownNameError(message)
