import pytest
from tvm.script import tirx as T

from tltoolkit.compiler.demonstration import script, show_change, show_refusal
from tltoolkit.compiler.outline import outline
from tltoolkit.stages.serialize_unsafe_loops import SerializeUnsafeLoops


@T.prim_func(s_tir=True)
def example(values: T.handle) -> None:
    Values = T.match_buffer(values, (32,), "float32")
    T.func_attr({"tirx.noalias": True})
    for thread in T.thread_binding(32, "threadIdx.x"):
        with T.sblock("add"):
            T.reads(Values[thread])
            T.writes(Values[thread])
            T.call_extern("float32", "atomicAdd", Values.access_ptr("rw", offset=thread), T.float32(1))


def test_an_outline_keeps_the_structure_and_marks_the_arguments_that_it_drops():
    assert outline(script(example)).splitlines() == [
        'def example(Values: T.Buffer((32,), "float32")):',
        '    for thread in T.thread_binding(32, thread="threadIdx.x"):',
        '        with T.sblock("add"):',
        '            T.call_extern("float32", "atomicAdd", ...)',
    ]
    assert "tvm_access_ptr" in outline(script(example), longest_call=200)


def test_an_example_that_no_longer_shows_its_point_fails():
    with pytest.raises(AssertionError, match="does not change"):
        show_change(example, SerializeUnsafeLoops())
    with pytest.raises(AssertionError, match="now builds"):
        show_refusal(example, "sm_89")
