from support import ROOT

from tltoolkit.isa.sass import unknown_part
from tltoolkit.toolchain.nvdisasm import read_sass


def test_what_nvdisasm_printed_is_known():
    listings = (ROOT / "tests" / "data").rglob("*.sass")
    opcodes = {each.opcode for path in listings for each in read_sass(path.read_text())}
    assert len(opcodes) > 50
    assert [each for each in opcodes if unknown_part(each)] == []
