"""A cursor over PTX text that knows its line."""

import re

from tltoolkit.errors import InputError

NAME = r"[A-Za-z_$%][\w$]*"
STRING = r'"(?:[^"\\\n]|\\.)*+"'

# A string that is never closed matches too, or each quote in it would start the search again.
_COMMENT = re.compile(rf"({STRING}?)|//[^\n]*|/\*.*?(\*/|\Z)", re.DOTALL)
_TOKEN = re.compile(r"\S")


class PtxSyntaxError(InputError):
    """Malformed or truncated PTX."""

    def __init__(self, name: str, line: int, problem: str) -> None:
        super().__init__(name, line, problem)
        self.name, self.line, self.problem = name, line, problem

    def __str__(self) -> str:
        return f"{self.name}:{self.line}: {self.problem}"


class Scanner:
    """It always stands on a token or at the end: comments are blanked first, and spaces skipped after each step."""

    def __init__(self, text: str, name: str) -> None:
        self.name, self.line, self.position = name, 1, 0
        self.text = _COMMENT.sub(self._blank, text)
        self._advance(0)

    def _blank(self, match: re.Match[str]) -> str:
        if match[2] == "":
            raise self.error("this comment is never closed", match.string.count("\n", 0, match.start()) + 1)
        return match[1] or " " + "\n" * match[0].count("\n")

    def _advance(self, end: int) -> None:
        token = _TOKEN.search(self.text, end)
        end = token.start() if token else len(self.text)
        if token:  # at the end, stay on the last line that holds anything
            self.line += self.text.count("\n", self.position, end)
        self.position = end

    def peek(self) -> str:
        """The next character; empty at the end."""
        return self.text[self.position : self.position + 1]

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        match = pattern.match(self.text, self.position)
        if match:
            self._advance(match.end())
        return match

    def skip(self, character: str) -> bool:
        found = self.text.startswith(character, self.position)
        if found:
            self._advance(self.position + 1)
        return found

    def expect(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        if match := self.take(pattern):
            return match
        raise self.unexpected(what)

    def unexpected(self, what: str) -> PtxSyntaxError:
        rest = self.text[self.position : self.position + 40].partition("\n")[0].strip()
        return self.error(f"expected {what}, found {rest!r}" if rest else f"the file ends where {what} should follow")

    def error(self, problem: str, line: int | None = None) -> PtxSyntaxError:
        return PtxSyntaxError(self.name, line or self.line, problem)
