"""What the kernels of a PTX module use, following their calls."""

import re
from collections.abc import Iterable
from math import prod

from tltoolkit.inspection.ptx_uses import uses_in
from tltoolkit.inspection.record import Category, KernelReport, KnownResources, merge
from tltoolkit.inspection.scalar_products import ptx_sums_products
from tltoolkit.ptx.layout import size_bytes
from tltoolkit.ptx.model import Function, Module, Variable

_SYMBOL = re.compile(r"(?<![\w$%.])[A-Za-z_$][\w$]*")


def report_on_ptx(module: Module) -> list[KernelReport]:
    """Each kernel, then each function that nothing reaches. A function counts once however often it is called."""
    functions = {function.name: function for function in module.functions}
    variables = {variable.name: variable for variable in module.variables}
    texts = {name: variable.initializer or "" for name, variable in variables.items()}
    texts |= {name: _operands(function) for name, function in functions.items()}
    # To name a function, or a table that holds it, counts as calling it: that covers calls through pointers.
    named = {name: texts.keys() & set(_SYMBOL.findall(text)) for name, text in texts.items()}
    uses = {name: uses_in(function.instructions) for name, function in functions.items()}
    called = {callee for name in functions for callee in named[name] if callee != name}

    reports, covered = [], set[str]()
    for root in sorted(functions.values(), key=lambda each: (not each.is_kernel, each.name in called)):
        if root.is_kernel or root.name not in covered:
            reached = _reach(root.name, named, functions)
            covered |= reached
            bodies = sorted((functions[name] for name in reached if name in functions), key=lambda each: each.line)
            declared = [variables[name] for name in reached if name in variables]
            declared += [variable for body in bodies for variable in body.variables]
            calls = tuple(body.name for body in bodies if body is not root)
            used = merge(use for body in bodies for use in uses[body.name])
            resources = _resources(root, sorted(declared, key=lambda each: (each.line, each.name)))
            is_scalar = all(use.group is not Category.TENSOR_CORES for use in used)
            sums = is_scalar and any(map(ptx_sums_products, bodies))
            reports.append(
                KernelReport(root.name, root.is_kernel, module.target, False, root.line, calls, used, resources, sums)
            )
    return reports


def _operands(function: Function) -> str:
    listed = (name for names in function.target_lists.values() for name in names)
    return " ".join([*(each.operands for each in function.instructions), *listed])


def _reach(root: str, named: dict[str, set[str]], functions: dict[str, Function]) -> set[str]:
    reached, pending = {root}, [root]
    while pending:
        for name in named[pending.pop()] - reached:
            if not (name in functions and functions[name].is_kernel):  # that is a launch, not a call
                reached.add(name)
                pending.append(name)
    return reached


def _resources(root: Function, variables: list[Variable]) -> KnownResources:
    shared = [each for each in variables if each.space == "shared"]
    block = root.directives.get("reqntid") or root.directives.get("maxntid")
    return KnownResources(
        threads=prod(block[:3]) if block else None,
        static_shared_bytes=_laid_out(shared),
        dynamic_shared_bytes=None if any(each.elements is None for each in shared) else 0,
        local_bytes=_laid_out(each for each in variables if each.space == "local"),
    )


def _laid_out(variables: Iterable[Variable]) -> int:
    end = 0
    for variable in variables:
        if variable.elements and (size := size_bytes(variable)):
            end += -end % (variable.align or size // variable.elements) + size
    return end
