"""What one request may ask for. Anything more is refused before any work is done."""

from collections.abc import Iterable

from tailrank.engine.errors import InputError

MAX_REQUEST_BYTES = 64 * 2**20
MAX_TOP_K = 100_000
MAX_CANDIDATES = 1_000_000
MAX_ROWS = 100_000  # queries or facts
MAX_ANSWERS = 10_000_000
MAX_EXPLAINED = 100_000
MAX_NAME_LENGTH = 4096
DEFAULT_QUEUE = 128  # calls that may wait


def check(what: str, amount: int, limit: int) -> None:
    if amount > limit:
        raise InputError(f"{what} is {amount:,}, and the limit is {limit:,}")


def check_names(field: str, names: Iterable[str]) -> None:
    check(f"the length of a name in {field}", max(map(len, names), default=0), MAX_NAME_LENGTH)
