"""The only two ways by which text from the user's file gets into Python: a name, or a string."""

from __future__ import annotations

import heapq
import keyword
import re
from collections import defaultdict
from collections.abc import Iterable

from hlo2graph.names import Namespace

_LONGEST = 40
_BUILTINS_IN_USE = {"bool", "float", "getattr", "int", "len", "max", "min", "range", "self", "zip"}
_SECOND_CHOICES = {"x": "hidden", "y": "z", "i": "j", "part": "other_part"}
_LOOK_LIKE_DIGITS = {"l", "I", "O"}


def quoted(text: str) -> str:
    """A string literal, in printable ASCII."""
    return '"' + text.encode("unicode_escape").decode().replace('"', r"\"") + '"'


def identifier(text: str, default: str = "x") -> str:
    """A legal name that is like `text`. It never starts with an underscore."""
    name = "_".join(re.findall("[A-Za-z0-9]+", text))[-_LONGEST:].lstrip("_") or default
    return f"{default}_{name}" if name[0].isdigit() else name


def snake_case(text: str) -> str:
    return identifier(re.sub("(?<=[a-z])(?=[A-Z])", "_", text), "out").lower()


def camel_case(text: str) -> str:
    return "".join(word[0].upper() + word[1:] for word in identifier(text, "block").split("_"))


def is_plain(text: str) -> bool:
    """Whether `text` can follow a dot as it is, inside a class too."""
    return bool(re.fullmatch("(?!__)[A-Za-z_][A-Za-z0-9_]*", text)) and not keyword.iskeyword(text)


class Lender:
    """Lends names: `x`, then `x_2`, and so on. The lowest that has come back goes out first."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._reserved = {*reserved, *keyword.kwlist, *_BUILTINS_IN_USE, *_LOOK_LIKE_DIGITS}
        self._names = Namespace(reserved=self._reserved, first=2)
        self._origins: dict[str, tuple[str, int]] = {}
        self._returned: dict[str, list[tuple[int, str]]] = defaultdict(list)

    def take(self, wish: str) -> str:
        if self._returned[wish]:
            return heapq.heappop(self._returned[wish])[1]
        if wish in self._names and _SECOND_CHOICES.get(wish, wish) not in self._names:
            name = self._names.claim(_SECOND_CHOICES[wish])
        else:
            plain = wish + "_" * (wish in self._reserved)
            name = self._names.claim(wish if plain in self._names else plain)
        self._origins[name] = wish, len(self._origins)
        return name

    def give_back(self, name: str) -> None:
        wish, age = self._origins[name]
        heapq.heappush(self._returned[wish], (age, name))
