"""Short, readable names for C++ symbols, such as `cutlass::device_kernel<GemmUniversal<...>>`.

This reads only the start of a mangled name: the function and its simple template arguments. A full demangling of a
CUTLASS kernel is thousands of characters long, and libstdc++'s demangler refuses symbols of over 1,024.
"""

import re
from functools import lru_cache

_MOST_CHARACTERS = 100
_OPENING = re.compile(r"(?:__nv_static_\d+__\w*?)?_Z(N[KVrRO]*)?")
_LENGTH = re.compile(r"L?([1-9]\d{0,3})")
_SUBSTITUTION = re.compile(r"St|S[0-9A-Z]*_")
_LITERAL = re.compile(r"L([a-z])(n?)(\d+)E")
_VALUE = re.compile(r"(n?)(\d+)E")
_BUILT_IN = {
    "b": "bool",
    "c": "char",
    "a": "signed char",
    "h": "unsigned char",
    "s": "short",
    "t": "unsigned short",
    "i": "int",
    "j": "unsigned",
    "l": "long",
    "m": "unsigned long",
    "x": "long long",
    "y": "unsigned long long",
    "f": "float",
    "d": "double",
    "v": "void",
}


@lru_cache(maxsize=1024)
def readable_name(symbol: str) -> str:
    """The function's name without its parameters. A symbol that is not mangled stays, cut to a line's length."""
    name = symbol
    if opening := _OPENING.match(symbol):
        reader = _MangledName(symbol, opening.end())
        if parts := reader.qualified_name(is_nested=bool(opening[1])):
            name = "::".join(parts) + (reader.template_arguments() if reader.skip("I") else "")
    return name if len(name) <= _MOST_CHARACTERS else f"{name[: _MOST_CHARACTERS - 3]}..."


class _MangledName:
    """A cursor in a name that is mangled by the Itanium C++ ABI."""

    def __init__(self, symbol: str, position: int) -> None:
        self.symbol, self.position = symbol, position

    def skip(self, letter: str) -> bool:
        found = self.symbol.startswith(letter, self.position)
        self.position += found
        return found

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self.symbol, self.position):
            self.position = match.end()
        return match

    def qualified_name(self, *, is_nested: bool) -> list[str]:
        """The namespaces and the name. Anonymous namespaces, and those that refer back to earlier ones, are omitted."""
        parts: list[str] = []
        self._take(_SUBSTITUTION)
        while (is_nested or not parts) and (length := self._take(_LENGTH)):
            start, self.position = self.position, self.position + int(length[1])
            if self.position > len(self.symbol):
                return []
            parts.append(self.symbol[start : self.position])
        return [each for each in parts if not each.startswith(("_GLOBAL__N", "_INTERNAL_"))]

    def template_arguments(self) -> str:
        """Up to the first that is more than a number or a plain type. Dots stand for the rest."""
        arguments: list[str] = []
        while not self.skip("E"):
            arguments.append(self._argument())
            if "..." in arguments[-1]:
                break
        return f"<{', '.join(arguments)}>"

    def _argument(self) -> str:
        if literal := self._take(_LITERAL):
            is_bool = literal[1] == "b"
            return str(literal[3] != "0").lower() if is_bool else "-" * bool(literal[2]) + literal[3]
        if self.skip("L"):  # a value of an enumeration
            value = None if "..." in self._type() else self._take(_VALUE)
            return "-" * bool(value[1]) + value[2] if value else "..."
        return self._type()

    def _type(self) -> str:
        letter = self.symbol[self.position : self.position + 1]
        if letter in _BUILT_IN and self.skip(letter):
            return _BUILT_IN[letter]
        is_nested = self.skip("N")
        parts = self.qualified_name(is_nested=is_nested)
        if parts and self.skip("I"):
            return f"{parts[-1]}<...>"
        return parts[-1] if parts and (not is_nested or self.skip("E")) else "..."
