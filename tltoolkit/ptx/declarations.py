"""Parse the declarations of variables and the headers of functions."""

import re
from math import prod

from tltoolkit.ptx.model import Function, Variable
from tltoolkit.ptx.scanner import NAME, STRING, Scanner

_INTEGER = r"(?:0[xX][0-9a-fA-F]{1,16}|[0-9]{1,20})(?![\w])"
SPACE = re.compile(r"\.(reg|sreg|const|global|local|param|shared|tex)(?:::\w+)?(?![\w])")
_ATTRIBUTE = re.compile(r"\.attribute\s*\((?:[^()]|\([^()]*\))*\)")
_QUALIFIER = re.compile(rf"\.align\s+({_INTEGER})|{_ATTRIBUTE.pattern}|\.([\w:]+)")
_DECLARATOR = re.compile(rf"({NAME})(?:\s*<\s*({_INTEGER})\s*>)?((?:\s*\[\s*(?:{_INTEGER})?\s*\])*)")
_INITIALIZER = re.compile(r"=([^;]*+)(?=;)")
_NAME = re.compile(NAME)
_HEADER_DIRECTIVE = re.compile(rf"\.pragma(?:\s*{STRING}\s*,?)+\s*;|\.(\w+)((?:\s*,?\s*{_INTEGER})*)")
_TYPE = re.compile(r"[busf]\d+(?:x2)?|bf16(?:x2)?|pred|texref|samplerref|surfref")


def _integer(digits: str) -> int:
    return int(digits, 16 if digits[:2] in ("0x", "0X") else 10)


def read_variables(scanner: Scanner, scope: int = 0, *, several: bool = True) -> list[Variable]:
    """`.shared .align 16 .b8 a[64], b[8]`, up to but not including what ends it."""
    line, space = scanner.line, scanner.expect(SPACE, "a state space such as .reg or .param")[1]
    align, lanes, dtype = None, 1, None
    while qualifier := scanner.take(_QUALIFIER):
        if qualifier[1]:
            align = _integer(qualifier[1])
        elif qualifier[2] in ("v2", "v4", "v8"):
            lanes = int(qualifier[2][1:])
        elif qualifier[2] and (dtype is None or _TYPE.fullmatch(qualifier[2])):
            dtype = qualifier[2]
    if dtype is None:
        raise scanner.unexpected("a type such as .b32")
    variables = []
    while True:
        name, numbered, dimensions = scanner.expect(_DECLARATOR, "a name").groups()
        sizes = [size.strip() for size in re.findall(r"\[([^\]]*)\]", dimensions)]
        elements = lanes * prod(map(_integer, sizes)) if all(sizes) else None
        if elements and elements >= 2**64:
            raise scanner.error(f"{name} is larger than any address space", line)
        initializer = scanner.take(_INITIALIZER)
        value = initializer[1].strip() if initializer else None
        if value is not None and (not value or value.count("{") != value.count("}")):
            raise scanner.error(f"the initialiser of {name} is malformed", line)
        count = _integer(numbered) if numbered else None
        variables.append(Variable(name, space, dtype, line, scope, elements, align, count, value, lanes))
        if not (several and scanner.skip(",")):
            return variables


def _read_parameters(scanner: Scanner) -> list[Variable]:
    parameters: list[Variable] = []
    if scanner.skip("("):
        while not scanner.skip(")"):
            if parameters and not scanner.skip(","):
                raise scanner.unexpected("',' or ')'")
            parameters += read_variables(scanner, several=False)
    return parameters


def read_header(scanner: Scanner, is_kernel: bool, line: int) -> Function:
    """What follows `.entry` or `.func`, up to the body or the semicolon of a declaration."""
    scanner.take(_ATTRIBUTE)
    results = [] if is_kernel else _read_parameters(scanner)
    name = scanner.expect(_NAME, "the name of the function")[0]
    parameters, directives = _read_parameters(scanner), {}
    while directive := scanner.take(_HEADER_DIRECTIVE):
        if directive[1]:
            directives[directive[1]] = tuple(map(_integer, re.findall(_INTEGER, directive[2])))
    return Function(name, is_kernel, line, parameters, results, directives)
