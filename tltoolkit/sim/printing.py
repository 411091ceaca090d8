"""A kernel's `printf`, from a format and a buffer of arguments in its memory."""

import math
import re
import struct
from fractions import Fraction
from typing import Any

from tltoolkit.findings import Rule
from tltoolkit.sim.faults import Fault
from tltoolkit.sim.scene import Reached

_CONVERSION = re.compile(r"%([-+ #0]*)(\d{0,4}|\*)(?:\.(\d{0,4}|\*))?(hh|h|ll|l|z|j|t|L)?([diouxXcspfFeEgGaA%])")
_INTEGER_BITS = {"hh": 8, "h": 16, None: 32}
_WIDEST = 9999
_LONGEST_STRING = 1 << 16


def _bytes_at(reached: Reached, address: int, size: int = 1) -> memoryview:
    if len(found := reached.bytes_at(address)) < size:
        raise Fault(
            Rule.OUT_OF_BOUNDS, reached.op, f"{reached.who} passes a string or arguments that lie outside memory"
        )
    return found


def read_string(reached: Reached, address: int) -> str:
    text = b""
    while b"\0" not in text and len(text) < _LONGEST_STRING:
        text += _bytes_at(reached, address + len(text))
    return text.partition(b"\0")[0].decode(errors="replace")


class _Arguments:
    """Each lies at a multiple of its size."""

    def __init__(self, reached: Reached, address: int) -> None:
        self._reached, self._address, self._offset, self.used = reached, address, 0, 0

    def take(self, kind: str) -> Any:
        size = struct.calcsize(kind)
        self._offset += -self._offset % size + size
        self.used += 1
        return struct.unpack_from(kind, _bytes_at(self._reached, self._address + self._offset - size, size))[0]


def format_text(reached: Reached, text: int, values: int) -> tuple[str, int]:
    """What is printed, and what `vprintf` returns."""
    if not text:
        return "", -1
    arguments = _Arguments(reached, values)

    def convert(match: re.Match[str]) -> str:
        flags, width, precision, length, kind = match.groups()
        if kind == "%":
            return "%"
        if width == "*":
            given = arguments.take("<i")
            flags, width = flags + "-" * (given < 0), str(min(abs(given), _WIDEST))
        if precision == "*":
            precision = str(min(given, _WIDEST)) if (given := arguments.take("<i")) >= 0 else None
        digits = "" if precision is None else f".{precision}"
        padded = f"%{'-' * ('-' in flags)}{width}"
        if kind in "sp":
            pointer = arguments.take("<Q")
            if kind == "p":
                return f"{padded}s" % (hex(pointer) if pointer else "(nil)")
            return f"{padded}{digits}s" % (read_string(reached, pointer) if pointer else "(null)")
        if kind == "c":
            return f"{padded}c" % int(arguments.take("<I") % 256)
        if kind in "diouxX":
            bits = _INTEGER_BITS.get(length, 64)
            value = arguments.take("<Q" if bits == 64 else "<I") % 2**bits
            value -= (kind in "di") * (value >> bits - 1 << bits)
            return _integer(value, flags, width, precision, kind)
        return _real(arguments.take("<d"), flags, width, precision, kind)

    return _CONVERSION.sub(convert, read_string(reached, text)), arguments.used


def _real(value: float, flags: str, width: str, precision: str | None, kind: str) -> str:
    if math.isfinite(value) and kind not in "aA":
        return f"%{flags}{width}{'' if precision is None else f'.{precision}'}{kind}" % value
    sign = "-" if math.copysign(1, value) < 0 else next((each for each in "+ " if each in flags), "")
    text = sign + (_hexadecimal(abs(value), precision) if math.isfinite(value) else str(abs(value)))
    return f"%{'-' * ('-' in flags)}{width}s" % (text.upper() if kind.isupper() else text)


def _hexadecimal(value: float, precision: str | None) -> str:
    significand, exponent = value.hex().removeprefix("0x").split("p")
    fraction = significand[2:].rstrip("0")
    places = len(fraction) if precision is None else int(precision or 0)
    scaled = round(Fraction(int(significand[0] + fraction, 16), 16 ** len(fraction)) * 16**places)
    digits = f"{scaled:0{places + 1}x}"
    return f"0x{digits[0]}{'.' * bool(places)}{digits[1:]}p{exponent}"


def _integer(value: int, flags: str, width: str, precision: str | None, kind: str) -> str:
    """Where C and Python differ: C has no `0o`, signs no unsigned number, and pads no precision with further zeros."""
    if precision is not None and not value and not int(precision or 0):
        return " " * int(width or 0)
    dropped = "+ " * (kind not in "di") + "0" * (precision is not None) + "#" * (kind == "o" or not value)
    if kind == "o" and "#" in flags and value:
        precision = str(max(int(precision or 0), len(f"{value:o}") + 1))
    digits = "" if precision is None else f".{precision}"
    return f"%{''.join(each for each in flags if each not in dropped)}{width}{digits}{kind}" % value
