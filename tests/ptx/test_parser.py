import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CORPUS, ptx_kernel

from tltoolkit import ptx
from tltoolkit.errors import InputError

CENSUS = json.loads((CORPUS / "compilers" / "census.json").read_text())
HEADER = ".version 8.0\n.target sm_90a, debug\n.address_size 64\n"


def kernel(body):
    return ptx.parse(f"{HEADER}.visible .entry k() {{\n{body}\n}}")


@pytest.mark.parametrize("path", sorted(CORPUS.glob("*/*.ptx")), ids=lambda path: path.name)
def test_every_instruction_is_on_the_line_that_it_claims(path):
    text = path.read_text()
    lines, instructions = text.split("\n"), list(ptx.parse(text).instructions())
    assert len(instructions) > 20
    assert all(each.mnemonic in lines[each.line - 1] for each in instructions)


@pytest.mark.parametrize("name", CENSUS)
def test_census(name):
    (path,) = CORPUS.glob(f"*/{name}")
    module = ptx.parse(path.read_text())
    assert ptx.census(module.instructions()) == CENSUS[name]["counts"]
    assert [each.name for each in module.kernels] == CENSUS[name]["kernels"]
    assert module.target == CENSUS[name]["target"]


def test_comments_and_strings_hold_no_code():
    module = kernel('// mma.sync; }\n/* wgmma.fence;\n } */ .pragma "x; // }"; ret;')
    assert [(each.opcode, each.line) for each in module.instructions()] == [("ret", 7)]


def test_statements_share_and_span_lines():
    module = kernel("@!p bra L; L: ld.shared::cta\n  .v2.b32 {a,\n b}, [c+4]; ret;")
    assert [(each.text, each.line) for each in module.instructions()] == [
        ("@!p bra L;", 5),
        ("ld.shared::cta.v2.b32 {a, b}, [c+4];", 5),
        ("ret;", 7),
    ]


def test_scopes_have_their_own_labels_and_registers():
    (function,) = kernel("{ .reg .pred p; W: bra W; } { .reg .pred p; W: bra W; }").functions
    assert function.labels == {(1, "W"): 0, (2, "W"): 1}
    assert [(each.name, each.scope) for each in function.variables] == [("p", 1), ("p", 2)]


def test_inlined_code_keeps_the_chain_of_its_callers():
    inlined = ".loc {}, function_name $s, inlined_at {}\nret;\n".format
    module = kernel(
        ".loc 1 30 1\n" + inlined("1 9 2", "1 30 1") + inlined("2 5 3", "1 9 2") + inlined("3 7 1", "2 5 3")
    )
    assert module.functions[0].instructions[-1].source == (3, 7, (2, 5, (1, 9, (1, 30, None))))


def test_a_callee_keeps_its_callers_when_the_compiler_comes_back_to_it():
    def through_wrapper(line, callee):
        return f".loc 1 {line} 1\n.loc 2 5 1, function_name $w, inlined_at 1 {line} 1\n{in_callee(callee)}"

    in_callee = ".loc 3 9 1, function_name {}, inlined_at 2 5 1\nret;\n".format
    module = kernel(through_wrapper(10, "$a") + through_wrapper(20, "$b") + in_callee("$a"))
    assert [each.source.inlined_at.inlined_at.line for each in module.instructions()] == [10, 20, 10]


def test_declarations():
    module = ptx.parse(
        HEADER + ".extern .shared .align 1024 .b8 dyn[];\n.const .v2 .u32 t[2][3] = {{1,2},{3}};\n"
        '.extern .func (.param .b32 r) f(.param .b64 x);\n.file 1 "a.cu"\n'
        ".entry k(.param .u64 .ptr .global .align 16 p)\n.maxntid 128, 1, 1\n{ .reg .b32 %r<9>;\n.loc 1 7 2\nret; }"
    )
    assert [(each.name, each.elements, each.align) for each in module.variables] == [
        ("dyn", None, 1024),
        ("t", 12, None),
    ]
    (function,) = module.functions
    assert (function.parameters[0].dtype, function.directives, function.variables[0].numbered) == (
        "u64",
        {"maxntid": (128, 1, 1)},
        9,
    )
    assert (module.files, function.instructions[0].source) == ({1: "a.cu"}, (1, 7, None))


@pytest.mark.parametrize(
    ("text", "line", "problem"),
    [
        ("", 1, "'.version'"),
        ("int main() {}", 1, "'.version'"),
        (HEADER + ".entry k() {\nret;\n", 5, "closes k"),
        (HEADER + ".entry k() {\nadd.s32 a, b", 5, "truncated"),
        (HEADER + ".entry k() {\nadd.s32 a, b, c\nret;\n}", 5, "';' missing"),
        (HEADER + ".entry k() {\nret\n}\n.entry j() { ret; }", 5, "malformed"),
        (HEADER + ".entry k() {\nld.b32 a, [b;\n}", 5, "malformed"),
        (HEADER + ".entry k() {\nadd.s32 a,, c;\n}", 5, "malformed"),
        (HEADER + ".entry k() { ret; }\n}", 5, "found '}'"),
        (HEADER + ".entry k(.param .b32 a\n", 4, "file ends"),
        (HEADER + ".entry k() {\nL: L: ret; }", 5, "twice"),
        (HEADER + ".global .b8 a" + "[99999]" * 999 + ";", 4, "larger than"),
        (HEADER + '"\\' * 100_000, 4, "expected a function"),
        (HEADER + ".entry k() {\n{ L: ret; }\nbra L; }", 6, "not defined"),
        (HEADER + "\n/* open", 5, "never closed"),
        (HEADER + ".entry k() " + "{" * 5000, 4, "limit of 1000"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_malformed_ptx_is_an_error_with_its_line(text, line, problem):
    with pytest.raises(ptx.PtxSyntaxError, match=f"^k.ptx:{line}: .*{problem}"):
        ptx.parse(text, "k.ptx")


SAMPLE = (CORPUS / "compilers" / "nvcc_multi_calls_lineinfo_sm89.ptx").read_text()


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.integers(0, len(SAMPLE)), st.integers(0, 300), st.text('{}[]();,.:@"/*\n\0 a1', max_size=4))
def test_damage_gives_a_result_or_a_located_error(start, removed, inserted):
    text = SAMPLE[:start] + inserted + SAMPLE[start + removed :]
    try:
        lines = [each.line for each in ptx.parse(text).instructions()]
    except ptx.PtxSyntaxError as error:
        lines = [error.line]
    assert all(1 <= line <= text.count("\n") + 1 for line in lines)


@pytest.mark.parametrize(
    ("pattern", "lines"),
    [
        ("mma.sync", [6]),
        ("wmma.mma", [5]),
        ("mma.m16n8k16.sync", [6]),
        ("mma.m16n8k1", []),
        ("ldmatrix.x4", [7, 8]),
        ("ld.shared", [9]),
        ("ld.shared::cluster", []),
        ("wgmma", []),
    ],
)
def test_patterns_match_parts_and_never_text(pattern, lines):
    module = kernel(
        "wmma.mma.sync.aligned a;\nmma.sync.aligned.m16n8k16 a;\nldmatrix.sync.x4.m8n8 a;\nldmatrix.m8n8.x4 a;\n"
        "ld.shared::cta.b32 a, [wgmma]; // wgmma"
    )
    assert [each.line for each in ptx.find(module, pattern)] == lines


@pytest.mark.parametrize("pattern", ["", "mma.", "mma sync", "mma.*"])
def test_a_pattern_that_could_never_match_is_refused(pattern):
    with pytest.raises(InputError, match="not an instruction pattern"):
        ptx.find(kernel("ret;"), pattern)


def test_all_lines_of_inline_assembly_are_of_its_first_source_line():
    lines = ["// begin inline asm", ".loc 1 9 3", "mov.u32 %r1, 0;", ".loc 1 10 3", "trap;", "// end inline asm"]
    body = "".join(f"\n\t{each}" for each in [*lines, ".loc 1 12 3", "ret;"])
    (kernel,) = ptx.parse(ptx_kernel(body)).kernels
    assert [each.source.line for each in kernel.instructions] == [9, 9, 12]
