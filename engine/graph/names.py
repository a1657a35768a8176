"""Names and their numbers."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from itertools import repeat

import numpy as np

from tailrank.engine.arrays import Ints
from tailrank.engine.errors import UnknownNameError

_LONGEST_SHOWN = 200


class Names:
    """The names of entities or of relations, numbered by position. They are opaque and case-sensitive.

    With `labels`, a name is shown as its label, or as `label (name)` if that label is not its alone. Either
    form finds it.
    """

    def __init__(self, kind: str, texts: list[str], labels: Mapping[str, str] | None = None) -> None:
        self.kind = kind
        self.texts = self.shown = texts
        self._labels = labels or {}
        self.ambiguous: dict[str, list[int]] = {}
        if labels:
            uses = Counter(labels.get(text) for text in texts)
            self.shown = [self._show(number, uses[labels.get(text)] > 1) for number, text in enumerate(texts)]

    def __len__(self) -> int:
        return len(self.texts)

    @cached_property
    def numbers(self) -> dict[str, int]:
        return dict(zip(self.texts, range(len(self.texts)), strict=True))

    def find(self, texts: Iterable[str]) -> Ints:
        """The number of each name, or -1."""
        return np.fromiter(map(self.numbers.get, texts, repeat(-1)), np.int64)

    def append(self, text: str) -> None:
        self.numbers[text] = len(self.texts)
        self.texts.append(text)
        if self._labels:
            label = self._labels.get(text, text)
            if label != self.texts[holder := self.numbers.get(label, -1)] and holder >= 0:
                self.shown[holder] = self._show(holder, shared=True)
                del self.numbers[label]
            self.shown.append(self._show(len(self.texts) - 1, label in self.ambiguous))

    def own_name(self, text: str) -> str:
        """The name that `text` stands for, even if that is not here yet."""
        if text in self.numbers:
            return self.texts[self.numbers[text]]
        if text in self._labels or not (names := self._by_label.get(text)):
            return text
        if len(names) > 1:
            choices = " or ".join(repr(f"{text} ({name})") for name in names[:5])
            raise UnknownNameError(f"ambiguous {self.kind} {text!r}; did you mean {choices}?")
        return names[0]

    @cached_property
    def _by_label(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name, label in self._labels.items():
            for form in (label, f"{label} ({name})"):
                names.setdefault(form, []).append(name)
        return names

    def _show(self, number: int, shared: bool) -> str:
        text = self.texts[number]
        shown = label = self._labels.get(text, text)
        if label != text and (shared or label in self.numbers):
            self.ambiguous.setdefault(label, []).append(number)
            shown = f"{label} ({text})"
        self.numbers.setdefault(shown, number)
        return shown

    def unknown(
        self, text: str, suggest: bool = True, exists: Callable[[int], bool] = lambda _: True
    ) -> UnknownNameError:
        """The error for a name that is not here. Suggesting near matches scans every name."""
        from rapidfuzz import fuzz, process

        near = self.ambiguous.get(text, [])[:5]
        text = text[:_LONGEST_SHOWN]
        message = f"{'ambiguous' if near else 'unknown'} {self.kind} {text!r}"
        if suggest and not near:
            matches = process.extract(
                text, self.shown, scorer=fuzz.ratio, processor=str.casefold, limit=3, score_cutoff=60
            ) or process.extract(text, self.shown, scorer=fuzz.partial_ratio, limit=3, score_cutoff=90)
            near = [match[2] for match in matches]
        if choices := [repr(self.shown[number][:_LONGEST_SHOWN]) for number in near if exists(number)]:
            message += f"; did you mean {' or '.join(choices)}?"
        return UnknownNameError(message)
