"""Parse PTX. Unknown instructions and directives are read; broken structure is an error with its line."""

import re
from functools import lru_cache

from tltoolkit.errors import InputError
from tltoolkit.ptx.declarations import SPACE, read_header, read_variables
from tltoolkit.ptx.locations import LOC, Locations, without_counted_lines
from tltoolkit.ptx.model import Function, Instruction, Module
from tltoolkit.ptx.scanner import NAME, STRING, PtxSyntaxError, Scanner

__all__ = ["PtxSyntaxError", "parse", "parse_modules"]

MAX_NESTING = 1000

_VERSION = re.compile(r"\.version\s+(\d+\.\d+)")
_TARGET = re.compile(r"\.target\s+(\w+(?:\s*,\s*\w+)*)")
_BANNER = re.compile(
    r"(?:Fatbin \w+ code:\s*=+|member [^\n]*:(?=\s)|cuobjdump (?:info|warning) *:)[^\n]*(?:\n(?![ \t]*\.)[^\n]*)*+"
)
_ADDRESS_SIZE = re.compile(r"\.address_size\s+\d+")
_FILE = re.compile(rf"\.file\s+(\d{{1,9}})\s+({STRING})(?:[ \t]+({STRING}))?(?:\s*,\s*\d+)*")
_SECTION = re.compile(r"\.section\s+[\w.$]+\s*\{[^{}]*+\}|@@DWARF[^\n]*")
_LINKAGE = re.compile(r"(?:\.(?:visible|extern|weak|common)\b\s*)*")
_FUNCTION = re.compile(r"\.(entry|func)\b")
_KNOWN = r"(?:version|target|address_size|file|loc|section|entry|func|visible|extern|weak|common)\b"
_OTHER_DIRECTIVE = re.compile(rf"\.(?!{_KNOWN})\w+(?:{STRING}|[^;{{}}\n\"])*+(?:;|(?=\n))")
_TARGET_LIST = re.compile(rf"({NAME})\s*:\s*\.(branchtargets|calltargets|callprototype)\b([^;{{}}]*+);")
_LABEL = re.compile(rf"({NAME})\s*:(?!:)")
_INSTRUCTION = re.compile(rf"(?:@\s*(!?\s*{NAME})\s+)?([A-Za-z_]\w*+(?:\s*\.\w+(?:::\w+)*)*+)(?!\s*:)([^;]*+)(;?)")
_ESCAPE = re.compile(rb'\\(?:([0-3][0-7]{2})|(["\\]))')
_SEMICOLON = re.compile(";")

_BROKEN_OPERANDS = re.compile(
    r"""[\w$\])}]\s++[\w$%@\[{.] | [\])}][\w$%\[{]  # two operands with nothing between them
      | [,\[{(]\s*+, | ,\s*+(?:[\]})]|\Z) | \A\s*+,  # an empty operand
      | [^\w\s$%.,:+\-*/&|^~!<>=?()\[\]{}]""",
    re.VERBOSE | re.ASCII,
)
_NOT_BRACKETS = re.compile(r"[^()\[\]{}]+")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


def parse(text: str, name: str = "<ptx>") -> Module:
    """Parse a text that holds one module. `name` stands for the file in errors."""
    module, *others = parse_modules(text, name)
    if others:
        raise InputError(f"{name} holds {len(others) + 1} PTX modules; save the one that you mean in a file of its own")
    return module


def parse_modules(text: str, name: str = "<ptx>") -> list[Module]:
    """Parse modules that follow one another, with or without the banners of `cuobjdump -ptx`."""
    scanner, modules = Scanner(without_counted_lines(text.rstrip("\0")), name), list[Module]()
    scanner.take(_BANNER)
    while scanner.peek() or not modules:
        module = Module(scanner.expect(_VERSION, "PTX's opening '.version'")[1])
        targets = re.findall(r"\w+", scanner.expect(_TARGET, "'.target'")[1])
        module.target = next((each for each in targets if each.startswith(("sm_", "compute_"))), targets[0])
        module.is_debug = "debug" in targets
        while scanner.peek() and not scanner.take(_BANNER) and not _VERSION.match(scanner.text, scanner.position):
            _read_top_level(scanner, module)
        modules.append(module)
    return modules


def _read_top_level(scanner: Scanner, module: Module) -> None:
    if scanner.take(_ADDRESS_SIZE) or scanner.take(_SECTION) or _read_file(scanner, module):
        return
    line = scanner.line
    scanner.take(_LINKAGE)
    if keyword := scanner.take(_FUNCTION):
        function = read_header(scanner, keyword[1] == "entry", line)
        if scanner.skip("{"):
            _read_body(scanner, module, function)
            _require_labels(scanner, function)
            module.functions.append(function)
        else:
            scanner.expect(_SEMICOLON, f"the body of {function.name}")
    elif SPACE.match(scanner.text, scanner.position):
        module.variables += read_variables(scanner)
        scanner.expect(_SEMICOLON, "';'")
    else:
        scanner.expect(_OTHER_DIRECTIVE, "a function, a variable or a directive")


def _read_file(scanner: Scanner, module: Module) -> bool:
    if match := scanner.take(_FILE):
        module.files[int(match[1])] = "/".join(_unquote(part) for part in match.groups()[1:] if part)
    return bool(match)


def _unquote(string: str) -> str:
    """Compilers write each byte of a name that is not ASCII as an octal escape."""
    escaped = string[1:-1].encode(errors="replace")
    return _ESCAPE.sub(lambda match: match[2] or bytes([int(match[1], 8)]), escaped).decode(errors="replace")


def _read_body(scanner: Scanner, module: Module, function: Function) -> None:
    scopes, source = [0], None
    locations = Locations()
    while scopes:
        line, first = scanner.line, scanner.peek()
        if first == ".":
            if loc := scanner.take(LOC):
                source = locations.read(loc, len(function.instructions))
            elif SPACE.match(scanner.text, scanner.position):
                function.variables += read_variables(scanner, scopes[-1])
                scanner.expect(_SEMICOLON, "';'")
            elif not _read_file(scanner, module):
                scanner.expect(_OTHER_DIRECTIVE, f"a statement, or the '}}' that closes {function.name}")
        elif first == "{":
            if len(scopes) > MAX_NESTING:
                raise scanner.error(f"braces nest deeper than the limit of {MAX_NESTING}")
            scanner.skip("{")
            function.scope_parents.append(scopes[-1])
            scopes.append(len(function.scope_parents) - 1)
        elif first == "}":
            scanner.skip("}")
            scopes.pop()
        elif match := scanner.take(_INSTRUCTION):
            guard, opcode, operands, semicolon = match.groups()
            opcode = "".join(opcode.split())
            if not semicolon:
                raise scanner.error(f"the file ends inside {opcode}; it is truncated", line)
            if _BROKEN_OPERANDS.search(operands) or not _is_balanced(_NOT_BRACKETS.sub("", operands)):
                raise scanner.error(f"the operands of {opcode} are malformed; is a ',' or ';' missing?", line)
            guard = guard and "".join(guard.split())
            function.instructions.append(Instruction(opcode, operands.strip(), guard, line, scopes[-1], source))
        elif match := scanner.take(_TARGET_LIST):
            if match[2] != "callprototype":
                function.target_lists[match[1]] = tuple(re.findall(NAME, match[3]))
        elif match := scanner.take(_LABEL):
            if (scopes[-1], match[1]) in function.labels:
                raise scanner.error(f"the label {match[1]} is defined twice in one scope", line)
            function.labels[scopes[-1], match[1]] = len(function.instructions)
        elif not scanner.skip(";"):
            raise scanner.unexpected(f"a statement, or the '}}' that closes {function.name}")


def _require_labels(scanner: Scanner, function: Function) -> None:
    for branch in (each for each in function.instructions if each.opcode in ("bra", "bra.uni")):
        scope: int | None = branch.scope
        while scope is not None and (scope, branch.operands) not in function.labels:
            scope = function.scope_parents[scope]
        if scope is None:
            raise scanner.error(f"the label {branch.operands[:80]!r} is not defined in {function.name}", branch.line)


@lru_cache(maxsize=256)
def _is_balanced(brackets: str) -> bool:
    expected: list[str] = []
    for bracket in brackets:
        if bracket in _CLOSERS:
            expected.append(_CLOSERS[bracket])
        elif not expected or expected.pop() != bracket:
            return False
    return not expected
