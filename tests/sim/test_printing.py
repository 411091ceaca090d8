"""`printf`, asserts and `trap`."""

import ctypes

import numpy as np
import pytest
from support import cuda_kernel, run_command, run_json

from tltoolkit import simulate

FORMATS = {
    "%d|%5d|%-5d|%05d|%+d|% d|%.3d|%08.3d|%.0d|%*d": (-1, 42, 42, -42, 7, 7, 5, 4, 0, 4, 9),
    "%u|%+u|%x|%#X|%#o|%hd|%c|%%": (-1, 3, 255, 255, 8, 70000, 65),
    "%d|%lld|%s|%8.2s": (1, -(2**40), "hi", "hello"),
    "%f|%10.3e|%G|%a|%.2a|%d|%g": (1.5, 12345.678, 1e-10, 0.75, 1.2345, 2, 1e20),
}


@pytest.mark.parametrize("text", FORMATS)
def test_printf_gives_what_the_c_library_gives(text, capsys):
    values, expected = FORMATS[text], ctypes.create_string_buffer(200)
    kinds = {float: ctypes.c_double, str: str.encode, int: ctypes.c_longlong}
    ctypes.CDLL(None).snprintf(expected, 200, text.encode(), *(kinds[type(each)](each) for each in values))
    call = ", ".join(map(repr, (text, *values))).replace("'", '"')
    run = simulate(cuda_kernel("int* used", f"*used = printf({call});"), [np.zeros(1, np.int32)], grid=1, block=1)
    assert (capsys.readouterr().out, run.buffers[0][0]) == (expected.value.decode(), len(values))


def test_the_command_prints_text_and_keeps_its_json_whole(tmp_path):
    (tmp_path / "k.ptx").write_text(cuda_kernel("", r'printf("%d.%d \x1b[2J\n", blockIdx.x, T);'))
    command = "sim", tmp_path / "k.ptx", "--grid=2", "--block=2"
    assert run_command(*command)[1].splitlines()[:4] == [f"{each} \ufffd[2J" for each in ("0.0", "0.1", "1.0", "1.1")]
    assert run_json(*command)[1]["results"][0]["printed"].count("\n") == 4


def test_endless_output_is_cut_and_says_so(capsys):
    simulate(cuda_kernel("", r'printf("%9999d\n", T);'), [], grid=1, block=256)
    assert capsys.readouterr().out.endswith("is left out: over 1048576 characters]\n")


@pytest.mark.parametrize(
    ("body", "rule", "words"),
    [
        (
            "assert(threadIdx.x != 5 || blockIdx.x == 0);",
            "assertion",
            r"thread 5 fails the assertion `threadIdx.x != 5 || blockIdx.x == 0` at",
        ),
        ("if (T == 5) __trap();", "assertion", "thread 5 ran trap"),
        ('printf("%s", (char*)8);', "out-of-bounds", "passes a string or arguments that lie outside memory"),
    ],
)
def test_a_kernel_that_stops_itself_gets_a_finding(body, rule, words):
    run = simulate(cuda_kernel("", body), [], grid=2, block=32)
    assert [each.rule for each in run.findings] == [rule] and words in run.findings[0].message and not run.finished
