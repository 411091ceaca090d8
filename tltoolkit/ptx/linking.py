"""Link a kernel and the functions that it calls into one list of operations, with unique names and jump targets."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from tltoolkit.errors import InputError, UndecidedError
from tltoolkit.ptx.calls import Call, CallGraph
from tltoolkit.ptx.model import Function, Instruction, Module, Variable
from tltoolkit.ptx.operands import Address, Not, Operand, Symbol, read_operand, registers_in, split

MAX_OPERATIONS = 2_000_000
MAX_CALL_DEPTH = 100
_MAX_BRACKETS = 32
_TOO_LARGE = f"the kernel has over {MAX_OPERATIONS} instructions once its calls are inlined"

_RESERVED_SHARED = Variable("%reserved_smem_offset_1", "shared", "b8", 0, elements=768, align=16)
"""The part of the driver's shared memory that cooperative groups use. This special register holds its address."""
_ELEMENTS = {name: at for names in ("xyzw", "rgba") for at, name in enumerate(names)}
_NO_RESULT = frozenset({"bar", "barrier", "bra", "brx", "dispatch", "nanosleep", "pmevent", "stackrestore"})


@lru_cache(maxsize=4096)
def _parts(opcode: str) -> tuple[str, tuple[str, ...], frozenset[str]]:
    mnemonic, *modifiers = opcode.split(".")
    return mnemonic, tuple(modifiers), frozenset(modifiers) | {each.partition("::")[0] for each in modifiers}


class Op:
    """An instruction in a linked program.

    Linking adds one opcode: `dispatch f, g0, g1, ...` jumps to its n-th target if `f` is the function `gn`, else to
    its last. A `call` is left only where there was no body to put in its place.
    """

    __slots__ = (
        "calls",
        "guard",
        "has",
        "instruction",
        "mnemonic",
        "modifiers",
        "opcode",
        "operands",
        "reads",
        "targets",
        "writes",
    )

    def __init__(self, instruction: Instruction, opcode: str, operands: list[Operand], guard: Operand | None) -> None:
        self.instruction, self.opcode, self.operands, self.guard = instruction, opcode, operands, guard
        self.mnemonic, self.modifiers, self.has = _parts(opcode)
        self.targets: list[int] = []
        self.calls: tuple[Instruction, ...] = ()
        """The inlined calls that lead to it, the nearest first."""
        writes: list[str] = []
        reads: list[str] = []
        into = writes if self.mnemonic not in _NO_RESULT or "red" in self.has else reads
        for operand in operands:
            if isinstance(operand, str):
                into.append(operand)
            elif not isinstance(operand, int):
                (reads if isinstance(operand, Address) else into).extend(registers_in(operand))
            into = reads
        if guard is not None:
            reads += registers_in(guard)
        self.writes, self.reads = writes, reads

    @property
    def line(self) -> int:
        return self.instruction.line

    @property
    def name(self) -> str:
        """How a message refers to it: the opcode without its types and shapes, and the line."""
        telling = _TELLING_OF.get(self.mnemonic, _TELLING)
        words = [word for each in self.modifiers if (word := each.partition("::")[0]) in telling]
        return f"{'.'.join([self.mnemonic, *words])} at line {self.line}"

    def address(self, position: int = 0) -> Address | None:
        """Its n-th operand in brackets."""
        addresses = [each for each in self.operands if isinstance(each, Address)]
        return addresses[position] if position < len(addresses) else None


_TELLING = frozenset(
    {"arrive", "async", "bulk", "commit_group", "expect_tx", "fence", "init", "load", "proxy", "store", "tensor"}
    | {"test_wait", "try_wait", "wait", "wait_all", "wait_group", "warp"}
)
_TELLING_OF = dict.fromkeys(("ld", "st", "atom", "red"), frozenset({"shared", "global", "local", "const", "param"}))
_TELLING_OF |= dict.fromkeys(("bar", "barrier"), _TELLING | {"sync", "red", "cluster"})


class LinkedKernel:
    """`kernel` with its calls inlined. It ends in `exit`. A function is inlined into itself `recursion` times."""

    def __init__(self, module: Module, kernel: Function, recursion: int = 0) -> None:
        self.module, self.kernel = module, kernel
        self.ops: list[Op] = []
        self.symbols: dict[str, Symbol] = {}
        """The variables and functions that the program names."""
        self.registers: dict[str, Variable] = {}
        """The declared registers that it names. Each element of a vector register is one, such as `v.x`."""
        self._recursion, self._copies = recursion, 0
        self.calls = CallGraph(module)
        if self.calls.inlines_to_more_than(MAX_OPERATIONS, kernel, recursion, MAX_CALL_DEPTH):
            raise UndecidedError(_TOO_LARGE)
        self._open_calls: tuple[Instruction, ...] = ()
        self._ops_with_calls = 0
        self._globals = {variable.name: variable for variable in module.variables}
        self.parameters = [self._symbol(each.name, each) for each in kernel.parameters]
        self._inline(kernel, {each.name: each for each in self.parameters}, ())
        last = kernel.instructions[-1] if kernel.instructions else Instruction("ret", "", None, kernel.line, 0, None)
        self.ops.append(Op(last, "exit", [], None))

    def _symbol(self, name: str, variable: Variable | None) -> Symbol:
        return self.symbols.setdefault(name, Symbol(name, variable))

    def resolve(self, name: str) -> Operand:
        """What a name means outside any function."""
        if name in self._globals or name in self.calls.functions:
            return self._symbol(name, self._globals.get(name))
        if name == _RESERVED_SHARED.name:
            return self._symbol(name, _RESERVED_SHARED)
        return 32 if name == "WARP_SZ" else name

    def _inline(self, function: Function, bound: dict[str, Operand], callers: tuple[str, ...]) -> None:
        self._copies += 1
        names = _Names(self, function, bound, f"#{self._copies}" if callers else "")
        starts, jumps, scope, read = [], [], 0, names.reader(0)
        for instruction in function.instructions:
            starts.append(len(self.ops))
            if instruction.scope != scope:
                scope, read = instruction.scope, names.reader(instruction.scope)
            guard = read(instruction.guard) if instruction.guard else None
            mnemonic = _parts(instruction.opcode)[0]
            if mnemonic in ("bra", "brx", "ret"):
                op, labels = self._jump(function, instruction, guard, names, bool(callers))
                jumps.append((op, labels))
                self.ops.append(op)
                continue
            text = instruction.operands
            if len(text) > _MAX_BRACKETS and sum(map(text.count, "{[(!")) > _MAX_BRACKETS:
                raise InputError(f"line {instruction.line}: an instruction has over {_MAX_BRACKETS} brackets")
            operands = list(map(read, split(text)))
            # What makes threads meet, or stands for a whole body, is clearer under a branch than under a guard.
            skip = None
            if guard is not None and mnemonic in ("call", "bar", "barrier"):
                skip = Op(instruction, "bra", [], guard.predicate if isinstance(guard, Not) else Not(guard))
                self.ops.append(skip)
                guard = None
            if mnemonic == "call":
                self._call(instruction, operands, (*callers, function.name))
            else:
                self.ops.append(Op(instruction, instruction.opcode, operands, guard))
            if skip:
                skip.targets = [len(self.ops)]
        starts.append(len(self.ops))
        for op, labels in jumps:
            op.targets = [starts[label] for label in labels]
        if len(self.ops) > MAX_OPERATIONS:
            raise UndecidedError(_TOO_LARGE)

    def _jump(
        self, function: Function, instruction: Instruction, guard: Operand | None, names: "_Names", is_called: bool
    ) -> tuple[Op, list[int]]:
        """The operation, and its targets as indices of the function's instructions."""
        if instruction.mnemonic == "ret":
            return Op(instruction, "bra" if is_called else "exit", [], guard), [len(function.instructions)] * is_called
        *index, label = split(instruction.operands) or [""]
        labels = function.target_lists.get(label, (label,)) if index else (label,)
        op = Op(instruction, instruction.opcode, [names.reader(instruction.scope)(each) for each in index], guard)
        return op, [_find_label(function, instruction, each) for each in labels]

    def _call(self, instruction: Instruction, operands: list[Operand], callers: tuple[str, ...]) -> None:
        results = operands.pop(0) if operands and isinstance(operands[0], list) else []
        callee, arguments = operands[0] if operands else "", operands[1] if len(operands) > 1 else []
        assert isinstance(results, list)
        arguments = arguments if isinstance(arguments, list) else []
        call = Call(*Call.of(instruction)[:2], len(arguments), len(results))
        candidates = [
            each
            for each in self.calls.targets(call)
            if callers.count(each.name) <= self._recursion and len(callers) < MAX_CALL_DEPTH
        ]
        if candidates and not call.is_indirect:
            return self._enter(instruction, candidates[0], arguments, results, callers)
        dispatch = Op(instruction, "dispatch", [callee, *(self.resolve(each.name) for each in candidates)], None)
        returns = [Op(instruction, "bra", [], None) for _ in candidates]
        self.ops += [dispatch] * bool(candidates)
        for candidate, done in zip(candidates, returns, strict=True):
            dispatch.targets.append(len(self.ops))
            self._enter(instruction, candidate, arguments, results, callers)
            self.ops.append(done)
        dispatch.targets.append(len(self.ops))
        self.ops.append(Op(instruction, "call", [results, callee, arguments], None))
        for done in returns:
            done.targets = [len(self.ops)]

    def _enter(
        self,
        call: Instruction,
        callee: Function,
        arguments: Sequence[Operand],
        results: Sequence[Operand],
        callers: tuple[str, ...],
    ) -> None:
        """A `.param` is the caller's own variable under another name. A `.reg` is copied in or out."""
        bound: dict[str, Operand] = {}
        copies: tuple[list[Op], list[Op]] = [], []
        for is_result, formals, actuals in ((0, callee.parameters, arguments), (1, callee.results, results)):
            for formal, actual in zip(formals, actuals, strict=True):
                if isinstance(actual, Symbol) and formal.space == "param":
                    bound[formal.name] = actual
                    continue
                own = f"{formal.name}#{self._copies + 1}"
                place: Operand = own
                opcode = "mov"
                bound[formal.name] = own
                self.registers[own] = formal
                if formal.space == "param":
                    bound[formal.name] = self._symbol(own, formal)
                    place, opcode = Address(bound[formal.name]), "ld.param" if is_result else "st.param"
                operands = [actual, place] if is_result else [place, actual]
                copies[is_result].append(Op(call, f"{opcode}.{formal.dtype}", operands, None))
        self.ops += copies[0]
        outer_calls = self._open_calls
        self._go_on_in((call, *outer_calls))
        self._inline(callee, bound, callers)
        self._go_on_in(outer_calls)
        self.ops += copies[1]

    def _go_on_in(self, calls: tuple[Instruction, ...]) -> None:
        """The operations so far get the calls that were open, and those from here on will get `calls`."""
        for op in self.ops[self._ops_with_calls :]:
            op.calls = self._open_calls
        self._open_calls, self._ops_with_calls = calls, len(self.ops)


def _find_label(function: Function, instruction: Instruction, label: str) -> int:
    scope: int | None = instruction.scope
    while scope is not None:
        if (scope, label) in function.labels:
            return function.labels[scope, label]
        scope = function.scope_parents[scope]
    raise InputError(f"line {instruction.line}: {function.name} has no label {label!r} to branch to")


class _Reader(dict[str, Operand]):
    """Reads the operands of one scope, each text once."""

    def __init__(self, names: "_Names", scope: int) -> None:
        self.names, self.scope = names, scope

    def __missing__(self, text: str) -> Operand:
        if text[0] == "%" and text[1:].isalnum():  # nearly all are plain registers
            operand = self.names.resolve(self.scope, text)
        else:
            operand = read_operand(text, self.__getitem__, self.resolve)
        self[text] = operand
        return operand

    def resolve(self, name: str) -> Operand:
        return self.names.resolve(self.scope, name)


class _Names:
    """What names mean in one inlined copy of a function."""

    def __init__(self, linked: LinkedKernel, function: Function, bound: dict[str, Operand], suffix: str) -> None:
        self.linked, self.function, self.bound, self.suffix = linked, function, bound, suffix
        self.declared: dict[int, dict[str, Variable]] = {0: {}}
        for variable in function.variables:
            self.declared.setdefault(variable.scope, {})[variable.name + "<" * bool(variable.numbered)] = variable
        self.readers: dict[int, _Reader] = {}

    def reader(self, scope: int) -> Callable[[str], Operand]:
        while scope not in self.declared:  # such a scope reads names as its parent does
            scope = self.function.scope_parents[scope] or 0
        if scope not in self.readers:
            self.readers[scope] = _Reader(self, scope)
        return self.readers[scope].__getitem__

    def resolve(self, innermost: int, name: str) -> Operand:
        stem = name.rstrip("0123456789")
        scope: int | None = innermost
        while scope is not None:
            if declared := self.declared.get(scope):
                variable = declared.get(name)
                if variable is None and stem != name and (family := declared.get(stem + "<")):
                    variable = family if float(name[len(stem) :]) < (family.numbered or 0) else None
                if variable is not None:
                    # Every call of a function shares its arrays, but has its own registers and frame.
                    is_static = variable.space in ("shared", "global", "const")
                    owner = f"#{self.function.name}" * bool(self.suffix) if is_static else self.suffix
                    unique = f"{name}{owner}@{scope}" if scope else name + owner
                    if variable.space != "reg":
                        return self.linked._symbol(unique, variable)
                    if variable.lanes == 1:
                        self.linked.registers[unique] = variable
                        return unique
                    elements = [f"{unique}.{each}" for each in "xyzw4567"[: variable.lanes]]
                    self.linked.registers |= dict.fromkeys(elements, variable)
                    return [*elements]
            scope = self.function.scope_parents[scope]
        whole, _, element = name.rpartition(".")
        if (
            whole
            and "." not in whole
            and element in _ELEMENTS
            and isinstance(vector := self.resolve(innermost, whole), list)
        ):
            return vector[_ELEMENTS[element]] if _ELEMENTS[element] < len(vector) else name
        return self.bound[name] if name in self.bound else self.linked.resolve(name)
