"""Names: making them distinct, and listing them in a message."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable


class Namespace:
    """Hands out each name once: `x`, then `x_1`, `x_2` and so on.

    Stored models are keyed by these names, so the numbering must not change.
    """

    def __init__(
        self,
        separator: str = "_",
        *,
        reserved: Iterable[str] = (),
        first: int = 1,  # the number of the first repeat
        key: Callable[[str], str] = str,  # names with one key count as the same
    ) -> None:
        self._separator, self._first, self._key = separator, first, key
        self._taken = set(map(key, reserved))
        self._repeats: Counter[str] = Counter()

    def __contains__(self, name: str) -> bool:
        return self._key(name) in self._taken

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self:
            name = f"{wanted}{self._separator}{self._first + self._repeats[wanted]}"
            self._repeats[wanted] += 1
        self._taken.add(self._key(name))
        return name


def listing(names: Iterable[str], most: int = 8) -> str:
    """Names for a message: the first few, and how many more there are."""
    names = list(names)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more or "none"
