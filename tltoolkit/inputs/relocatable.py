"""Link the PTX of a library built with `-rdc`, whose kernels call functions in other source files."""

from collections import defaultdict
from dataclasses import replace

from tltoolkit.ptx.calls import Call, calls_in
from tltoolkit.ptx.model import Function, Module, SourceLocation


def add_callees(modules: list[Module]) -> None:
    """Copy into each module the functions that it calls and lacks, with the variables of their module.

    A function stays missing unless the modules for that target agree on its body. It keeps its own module's lines.
    """
    modules = list({id(each): each for each in modules}.values())
    if len(modules) < 2:
        return
    definitions = defaultdict[tuple[str, str], list[tuple[Function, Module]]](list)
    for module in modules:
        for function in module.functions:
            definitions[module.target, function.name].append((function, module))
    for module in modules:
        known = {each.name for each in module.functions}
        for caller in module.functions:  # the list grows as we go
            for name in sorted({Call.of(each).callee for each in calls_in(caller)} - known):
                known.add(name)
                found = definitions[module.target, name]
                if len({tuple(each.text for each in function.instructions) for function, _ in found}) == 1:
                    _copy(*found[0], into=module)


def _copy(function: Function, owner: Module, into: Module) -> None:
    first_file = max(into.files, default=0) + 1

    def moved(source: SourceLocation | None) -> SourceLocation | None:
        return source and SourceLocation(first_file + source.file, source.line, moved(source.inlined_at))

    into.files |= {first_file + key: name for key, name in owner.files.items()}
    declared = {each.name for each in into.variables}
    into.variables += [each for each in owner.variables if each.name not in declared]
    instructions = [each._replace(source=moved(each.source)) for each in function.instructions]
    into.functions.append(replace(function, instructions=instructions))
