"""Record the host code that TVM generated for a function, for any shapes, as a `HostProgram`."""

from collections import defaultdict
from math import isfinite
from typing import Any

import tvm
from tvm import tirx

from tltoolkit.compiler.host_program import ELEMENT_FIELD, HostProgram, Node, Parameter
from tltoolkit.tir.ir import collect, identity, one_line, op_name

_BINARY = {"Add", "Sub", "Mul", "Div", "Mod", "FloorDiv", "FloorMod", "Min", "Max", "EQ", "NE", "LT", "LE", "GT", "GE"}
_BINARY |= {"And", "Or", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "LShift", "RShift"}
_CALLS = ("isnullptr", "handle_add_byte_offset", "if_then_else")

_DTYPE_FIELDS = (5, 6, 7)
"""Of a DLTensor. The runner compares types by name instead."""
_NO_EFFECT = ("__tvm_set_device",)


def record_host(source: tvm.IRModule, host: tvm.IRModule) -> tuple[HostProgram, ...]:
    """One for each function that can be called. What cannot be recorded becomes a node that refuses to run."""
    functions = {name.name_hint: func for name, func in source.functions.items()}
    programs = [
        record_function(name.name_hint, functions[name.name_hint], packed)
        for name, packed in host.functions.items()
        if name.name_hint in functions and packed.attrs and "calling_conv" in packed.attrs and len(packed.params) == 4
    ]
    return tuple(sorted(programs, key=lambda each: each.name))


def record_function(name: str, source: tirx.PrimFunc, packed: tirx.PrimFunc) -> HostProgram:
    """`packed` is what the pipeline left of `source` on the CPU."""
    recorder = _Recorder(packed)
    body = recorder.node(packed.body)
    blocks = tuple(
        (kernel, seen.pop()) for kernel, seen in recorder.blocks.items() if len(seen) == 1 and None not in seen
    )
    return HostProgram(name, tuple(map(_parameter, source.params)), body, blocks)


def _parameter(variable: Any) -> Parameter:
    is_buffer = bool(tirx.is_buffer_var(variable))
    return Parameter(str(variable.name), str(variable.dtype) if is_buffer else _dtype(variable), is_buffer)


def _dtype(value: Any) -> str:
    return str(getattr(value.ty, "dtype", "handle"))


class _Recorder:
    def __init__(self, packed: Any) -> None:
        self.blocks: defaultdict[str, set[Any]] = defaultdict(set)
        self._numbers = {identity(packed.params[1]): "arguments", identity(packed.params[2]): "count"}

    def _name(self, variable: Any) -> str:
        return self._numbers.setdefault(identity(variable), f"{variable.name}#{len(self._numbers)}")

    def node(self, node: Any) -> Node:
        kind = type(node).__name__
        if node is None:
            return ("sequence",)
        if kind == "Mul" and _dtype(node) == "int32":  # a count of elements, which the kernels may compute as well
            return _narrowed("int32", one_line(node), (kind, self.node(node.a), self.node(node.b)))
        if kind in _BINARY:
            return kind, self.node(node.a), self.node(node.b)
        if kind == "IntImm" and _dtype(node).startswith("int"):
            return "constant", node.value
        if kind in ("IntImm", "FloatImm"):
            # JSON has no infinity, so that goes as text.
            return (
                "cast",
                ("constant", _dtype(node)),
                ("constant", node.value if isfinite(node.value) else str(node.value)),
            )
        if op_name(node):
            return self._call(node)
        return self._expression(node, kind) or self._statement(node, kind) or _unknown(node)

    def _expression(self, node: Any, kind: str) -> Node | None:
        match kind:
            case "Var":
                return "variable", self._name(node)
            case "Cast" if _dtype(node) == "int32" and _is_size(node.value):
                return _narrowed("int32", "a side of a tensor", self.node(node.value))
            case "Cast":
                return "cast", ("constant", _dtype(node)), self.node(node.value)
            case "Not":
                return "Not", self.node(node.a)
            case "Select":
                return "if_then_else", *map(self.node, (node.condition, node.true_value, node.false_value))
            case "Let":
                return "sequence", ("bind", self._name(node.var), self.node(node.value)), self.node(node.body)
        return None

    def _statement(self, node: Any, kind: str) -> Node | None:
        match kind:
            case "SeqStmt":
                return "sequence", *map(self.node, node.seq)
            case "AttrStmt":
                return self.node(node.body)
            case "Evaluate":
                return self.node(node.value)
            case "Return":
                return ("return",)
            case "Bind":
                return "bind", self._name(node.var), self.node(node.value)
            case "DeclBuffer":
                return "bind", self._name(node.buffer), self.node(node.data)
            case "AllocBuffer" if node.buffer.scope() == "global":
                dtype = tvm.DataType(str(node.buffer.dtype))
                size = ("constant", -(-dtype.bits * dtype.lanes // 8)), *map(self.node, node.buffer.shape)
                return "bind", self._name(node.buffer), ("allocate", ("constant", str(node.buffer.name)), *size)
            case "IfThenElse":
                return "if_then_else", *map(self.node, (node.condition, node.then_case, node.else_case))
            case "For":
                step = ("constant", 1) if node.step is None else self.node(node.step)
                return (
                    "for",
                    self._name(node.loop_var),
                    self.node(node.min),
                    self.node(node.extent),
                    step,
                    self.node(node.body),
                )
            case "AssertStmt":
                fields = [
                    each.args[2].value
                    for each in collect(node.condition, tvm.ir.Call)
                    if op_name(each) == "tvm_struct_get"
                ]
                message = " ".join("".join(each.value for each in node.message_parts).split())
                is_about_dtype = any(each in _DTYPE_FIELDS for each in fields)
                return (
                    ("sequence",) if is_about_dtype else ("require", self.node(node.condition), ("constant", message))
                )
        return None

    def _call(self, call: Any) -> Node:
        name, arguments = op_name(call), list(call.args)
        if name in _CALLS or name == "tvm_struct_get":
            return name, *map(self.node, arguments)
        if name == "buffer_data" or (name in ("reinterpret", "likely") and _dtype(call) in ("handle", "bool")):
            return self.node(arguments[0])
        if name == "tvm_stack_alloca" or (name == "tvm_call_packed" and arguments[0].value in _NO_EFFECT):
            return ("sequence",)
        if name == "tensormap_encode_tiled":
            fields = ("rank", "interleave", "swizzle", "l2_promotion", "oob_fill", "force_cu_dtype")
            options = str(call.attrs.descriptor_dtype), *(int(getattr(call.attrs, each)) for each in fields)
            return (
                "bind",
                self._name(arguments[0]),
                ("encode_tiled", ("constant", options), *map(self.node, arguments[1:])),
            )
        if name == "call_ffi_kernel":
            return self._launch(
                str(arguments[0].value), [str(each) for each in call.attrs.launch_params], arguments[1:]
            )
        return _unknown(call)

    def _launch(self, kernel: str, tags: list[str], values: list[Any]) -> Node:
        """The sizes come last, one for each tag that is not a mere flag."""
        flags = [each for each in tags if "Idx." not in each and not each.endswith("use_dyn_shared_memory")]
        tags = [each for each in tags if each not in flags]
        arguments = values[: len(values) - len(tags)]
        sizes = dict(zip(tags, values[len(arguments) :], strict=True))
        extents = [sizes.get(f"threadIdx.{axis}", 1) for axis in "xyz"]
        is_fixed = all(isinstance(each, int | tirx.IntImm) for each in extents)
        self.blocks[kernel].add(tuple(map(int, extents)) if is_fixed else None)
        constants = [("constant", each) for each in (kernel, tuple(tags), tuple(flags))]
        return "launch", *constants, *map(self._argument, arguments), *map(self.node, sizes.values())

    def _argument(self, value: Any) -> Node:
        """A kernel would get only the low bits of a size that has outgrown its type."""
        if _dtype(value) not in ("int32", "int64"):
            return self.node(value)
        return _narrowed(_dtype(value), f"the kernel's argument {one_line(value)}", self.node(value))


def _is_size(value: Any) -> bool:
    """Whether it is read from a tensor's shape or strides."""
    return op_name(value) == "tvm_struct_get" and value.args[2].value == ELEMENT_FIELD


def _narrowed(dtype: str, name: str, value: Node) -> Node:
    return "narrowed", ("constant", dtype), ("constant", name), value


def _unknown(node: Any) -> Node:
    return "unknown", ("constant", one_line(node))
