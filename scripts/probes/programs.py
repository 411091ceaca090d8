"""Seeded random programs, with branches, loops, guards, mixed widths and every rounding mode.

Each thread folds every result into one word, which is its output. ptxas 13.0 gives about one program in 600 another
result when it optimises than when it does not, so they are assembled with -O0.
"""

import random
from collections.abc import Iterator
from functools import cache

import numpy as np

from probes.forms import Form, families, load, one_nan, register_kind, values
from probes.probe import Probe, bits_of
from tltoolkit.isa.arrays import Array

COUNT = 3000
_THREADS = 32
_STATEMENTS = 14
_REGISTERS = 4
_VALUES = 96
_FRESH = 4
"""Sources that are loaded for one instruction go to the registers from this number on."""
_FAMILY_WEIGHTS = (5, 2, 2, 4)


@cache
def _types() -> list[str]:
    return sorted({name for family in families() for form in family for name in form.sources})


@cache
def _table() -> Array:
    return np.concatenate([values(f"programs {name}", name, _VALUES) for name in _types()])


class _Writer:
    """Uses only `random()`, which alone is sure to give the same numbers in every version of Python."""

    def __init__(self, seed: int) -> None:
        self._random, self._labels = random.Random(seed).random, 0
        self.lines = ["mad.wide.u32 %at, %t, 8, %in; mov.b32 %r20, 0;"]
        self._set: set[str] = set()

    def _below(self, limit: int) -> int:
        return int(self._random() * limit)

    def _place(self, name: str) -> str:
        return f"[%at+{8 * (_VALUES * _types().index(name) + self._below(_VALUES - _THREADS))}]"

    def _register(self, name: str) -> str:
        """One that has a value from the start, on every path."""
        register = f"%{register_kind(name)}{self._below(_REGISTERS)}"
        if register not in self._set:
            self._set.add(register)
            self.lines.insert(
                1,
                load(
                    {"p": "p", "h": "b16", "r": "b32", "d": "b64"}[register[1]],
                    register,
                    self._place("p" if name == "p" else "b64"),
                ),
            )
        return register

    def _source(self, name: str, position: int) -> str:
        if name != "n" and self._random() < 0.45:
            return self._register(name)
        register = f"%{register_kind(name)}{_FRESH + position}"
        self.lines.append(load(name, register, self._place(name)))
        return register

    def _guard(self) -> str:
        return f"@{'!' * self._below(2)}{self._register('p')} "

    def _fold(self, register: str) -> None:
        folds = {
            "p": f"selp.b32 %i, 1, 2, {register};",
            "h": f"cvt.u32.u16 %i, {register};",
            "r": f"mov.b32 %i, {register};",
            "d": f"mov.b64 {{%r21, %i}}, {register}; mad.lo.u32 %i, %i, 40503, %r21;",
        }
        self.lines.append(
            f"{folds[register[1]]} shf.l.wrap.b32 %r20, %r20, %r20, 7; mad.lo.u32 %r20, %r20, 2654435761, %i;"
        )

    def _instruction(self) -> None:
        choices = [family for family, weight in zip(families(), _FAMILY_WEIGHTS, strict=True) for _ in range(weight)]
        family = choices[self._below(len(choices))]
        form: Form = family[self._below(len(family))]
        sources = [self._source(name, at) for at, name in enumerate(form.sources)]
        while form.text.startswith(("min", "max")) and sources[0] == sources[1]:  # ptxas makes a move of that
            sources[1] = self._source(form.sources[1], 1)
        # ptxas 13.0 writes the result of `testp`, and of a `set` to a float, even where their guard is false.
        can_be_guarded = ";" not in form.text and not form.text.startswith(("testp", "set."))
        guard = self._guard() if can_be_guarded and self._random() < 0.25 else ""
        result = self._register(form.result)
        self.lines.append(f"{guard}{form.written(result, *sources)} {one_nan(form, result)}")
        self._fold(result)

    def _narrow_load(self) -> None:
        name = ("s8", "u8", "s16", "u16", "s32")[self._below(5)]
        widths = [each for each in (16, 32, 64) if each > bits_of(name)]
        register = self._register(f"b{widths[self._below(len(widths))]}")
        self.lines.append(f"{self._guard()}ld.global.{name} {register}, {self._place('b64')};")
        self._fold(register)

    def block(self, statements: int, depth: int = 0) -> None:
        while statements > 0:
            kind, inner = self._below(12), 1 + self._below(statements)
            if kind > 2 or (kind > 0 and depth > 1):
                self._instruction()
            elif kind == 0:
                self._narrow_load()
            else:
                self._labels += 1
                (self._branch if kind == 1 else self._loop)(f"L{self._labels}", inner, depth + 1)
                statements -= inner - 1
            statements -= 1

    def _branch(self, label: str, statements: int, depth: int) -> None:
        self.lines.append(f"{self._guard()}bra {label}_else;")
        self.block(statements - statements // 2, depth)
        self.lines.append(f"bra {label}_end; {label}_else:")
        self.block(statements // 2, depth)
        self.lines.append(f"{label}_end:")

    def _loop(self, label: str, statements: int, depth: int) -> None:
        """Each thread goes round one to four times."""
        counter = f"%r{10 + depth}"
        self.lines.append(f"bfe.u32 {counter}, {self._register('b32')}, {self._below(8)}, 2; {label}:")
        self.block(statements, depth)
        self.lines.append(f"sub.s32 {counter}, {counter}, 1; setp.ge.s32 %more, {counter}, 0; @%more bra {label};")


def program(seed: int) -> Probe:
    writer = _Writer(seed)
    writer.block(_STATEMENTS)
    body = "\n".join([*writer.lines, "mad.wide.u32 %at, %t, 4, %out; st.global.b32 [%at], %r20;"])
    return Probe(f"program {seed}", body, _table(), 4 * _THREADS, _THREADS, may_be_optimised=False)


def probes() -> Iterator[Probe]:
    return map(program, range(COUNT))
