"""Vectorised loops over one set of buffers, random or given, and what they mean as serial loops."""

import random
import textwrap
from dataclasses import dataclass

import numpy as np
from tvm_support import run_on_cpu, script

import tltoolkit
from tltoolkit.compiler.build import as_module, lower
from tltoolkit.compiler.host_code import read_launch_plan
from tltoolkit.compiler.kernel import Kernel

THREADS, ROW = 2, 48
TYPES = {"F": "float32", "H": "float16", "B": "int8", "U": "uint8", "S": "int16", "W": "int32"}
PARAMETERS = TYPES | {"Index": "int32"}
HEADER = """
@T.prim_func(s_tir={s_tir})
def main({parameters}):
    {threads}
        FlatF = T.decl_buffer(({size},), "float32", data=F.data)
        SignedU = T.decl_buffer(({size},), "int8", data=U.data)
        shared_by_lanes = T.alloc_buffer((1,), "float32", scope="local")
        shared_by_lanes[0] = T.float32(0)
        for i in T.{kind}({lanes}):
"""
THREAD_LOOPS = {
    "cpu": f"for t in range({THREADS}):",
    "s_tir": f'for t in T.thread_binding({THREADS}, "threadIdx.x"):',
    "tirx": f"T.device_entry()\n    b = T.cta_id([1])\n    t = T.thread_id([{THREADS}])\n    if b == 0:",
}
VIEWS = {"F": ("FlatF", "float32"), "U": ("SignedU", "int8")}
OTHER_INDICES = [
    *("i // 2", "i % 3", "3", "Index[t, i]", "Index[t, 0] + i"),  # these collide, or may
    *("i + 1", "i + 16", "i * 2", "i * 2 + 1", "15 - i", 'T.cast(i, "int64")'),
]
TEMPORARIES = {"()": ["()"], "(1,)": ["0"], "(1, 1)": ["0, 0"], "(2,)": ["0", "1"], "(2, 1)": ["0, 0", "1, 0"]}


@dataclass(frozen=True)
class Loop:
    lanes: int
    body: str

    def function(self, dialect="cpu", kind="vectorized"):
        parameters = ", ".join(f'{name}: T.Buffer(({THREADS}, {ROW}), "{each}")' for name, each in PARAMETERS.items())
        fields = {"s_tir": dialect != "tirx", "parameters": parameters, "threads": THREAD_LOOPS[dialect]}
        return script(HEADER.format(**fields, size=THREADS * ROW, kind=kind, lanes=self.lanes), self.body)

    def in_a_block(self):
        body = self.body.replace("T.alloc_buffer", "T.sblock_alloc_buffer")
        return Loop(self.lanes, 'with T.sblock("lane"):\n' + textwrap.indent(body, "    "))

    def serial_result(self, arrays):
        return run_on_cpu(self.function(kind="serial"), *arrays)


def run_on_executor(func, arrays, arch="sm_89", pipeline=None):
    """The arrays after the function's one kernel has run, the executor's findings, and the PTX."""
    lowered = lower(as_module(func), arch, pipeline)
    (launch,) = read_launch_plan(func, *lowered.host.functions.values()).launches
    kernel, names = Kernel.compile(lowered.cuda, arch), [each.buffer for each in launch.arguments]
    by_name = {parameter.name: array for parameter, array in zip(func.params, arrays, strict=True)}
    run = tltoolkit.simulate(kernel, [by_name[name].copy() for name in names], grid=launch.grid, block=launch.block)
    by_name.update({name: run.buffers[number] for number, name in enumerate(names)})
    return list(by_name.values()), list(run.findings), kernel.ptx


def inputs(seed=0):
    """Integers, so that every conversion is exact. Those of 8 bits fill their range, so that arithmetic wraps."""
    rng = np.random.default_rng(seed)
    ranges = {"B": (-128, 128), "U": (0, 256), "Index": (0, 8)}
    return [rng.integers(*ranges.get(name, (-9, 10)), (THREADS, ROW)).astype(each) for name, each in PARAMETERS.items()]


class _Writer:
    def __init__(self, rng):
        self.rng, self.names = rng, (f"v{number}" for number in range(1000))
        self.oddness = rng.choice([0, 0.3, 0.7, 0.7])
        """The chance of each thing that may keep a loop from being vectorised."""

    def is_odd(self):
        return self.rng.random() < self.oddness

    def element(self, name):
        """An element that this thread owns, and its type."""
        index = self.rng.choice(OTHER_INDICES) if self.is_odd() else "i"
        if name in VIEWS and self.rng.random() < 0.2:
            return f"{VIEWS[name][0]}[t * {ROW} + ({index})]", VIEWS[name][1]
        return f"{name}[t, {index}]", TYPES[name]

    def term(self, dtype, known):
        name = self.rng.choice([each for each in TYPES if TYPES[each] == dtype or self.rng.random() < 0.3])
        counted = self.rng.choice(["i", "t * 16 + i"])
        choices = [*[self.element(name)] * 4, (f"{name}[t, {ROW - 1}]", TYPES[name]), (counted, "int32"), ("3", None)]
        return converted(*self.rng.choice(choices + known[-2:]), dtype)

    def condition(self, known):
        dtype = self.rng.choice(list(TYPES.values()))
        compared = f"{self.term(dtype, known)} > {self.term(dtype, known)}"
        return self.rng.choice([compared, f"not ({compared})", "i % 3 < 2", "t == 0", "i < 3 and Index[t, i] > 2"])

    def value(self, wanted, known):
        if self.rng.random() < 0.05:
            return converted(self.rng.choice(["i * 20 + 100", "t * 500 + i"]), "int32", wanted)
        dtype = self.rng.choice([wanted, self.rng.choice(list(TYPES.values()))])
        a, b = self.term(dtype, known), self.term(dtype, known)
        forms = [a, a, f"{a} + {b}", f"{a} - {b}", f"T.max({a} - {b}, {self.term(dtype, known)})"]
        forms += [f"T.{choice}({self.condition(known)}, {a}, {b})" for choice in ("if_then_else", "Select")]
        if dtype in ("int8", "uint8"):
            forms += [f"{a} * {b}", f"{a} | ({b} << T.{dtype}(4))"]
        if dtype == "uint8":  # On the CPU too, TVM takes an int8 that was cast from a uint8 to be positive.
            forms.append(f"({a} + {b}) // T.uint8(3)")
        return converted(self.rng.choice(forms), dtype, wanted)

    def statements(self, known, depth):
        lines, known = [], list(known)
        for _ in range(self.rng.randint(1, 2)):
            dtype, name, roll = self.rng.choice(list(TYPES.values())), next(self.names), self.rng.random()
            if roll < 0.15:
                lines.append(f"{name}: T.let = {self.value(dtype, known)}")
                known.append((name, dtype))
            elif roll < 0.35:
                shape, indices = self.rng.choice(list(TEMPORARIES.items()))
                lines.append(f'{name} = T.alloc_buffer({shape}, "{dtype}", scope="local")')
                for index in indices:
                    lines.append(f"{name}[{index}] = {self.value(dtype, known)}")
                    known.append((f"{name}[{index}]", dtype))
            elif roll < 0.6 and self.is_odd():
                lines.append(f"shared_by_lanes[0] = {self.value('float32', known)}")
                known.append(("shared_by_lanes[0]", "float32"))
            if depth and self.rng.random() < 0.25:
                branch = f"if {self.condition(known)}:"
                for opening in self.rng.choice([[branch], [branch, "else:"], [f"for {next(self.names)} in range(2):"]]):
                    lines += [opening, *("    " + line for line in self.statements(known, depth - 1))]
            else:
                buffer = self.rng.choice(list(TYPES))
                target = self.element(buffer)
                in_place = [target] if self.rng.random() < 0.3 else []
                value = self.value(target[1], known + in_place)
                if self.is_odd():  # from what another lane may write
                    value = f"{value} + {converted(*self.element(buffer), target[1])}"
                lines.append(f"{target[0]} = {value}")
        return lines


def converted(text, source, target):
    """A cast. Where a float is involved the value is clamped, since the result out of range is undefined."""
    if source is None:
        return f"T.{target}({text})"
    if source == target:
        return f"({text})"
    if source.startswith("float") and "int" in target:
        text = f"T.max(T.min({text}, T.{source}(100)), T.{source}(0))"
    return f'T.cast({text}, "{target}")'


def random_loop(seed):
    rng = random.Random(seed)
    return Loop(rng.choice([2, 3, 4, 4, 8, 12, 16, 16]), "\n".join(_Writer(rng).statements([], 1)))
