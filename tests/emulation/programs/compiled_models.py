"""`tltoolkit.compile` on tvm.cuda(), held against TVM's CPU target. Prints the error of each run, as JSON."""

import json
import sys

import tvm
from hypothesis import Phase, given, settings
from relax_models import CPU, LAYERS, MODELS, arguments, relative_error, run

import tltoolkit
from tltoolkit.tir.compat.parsing_speed import speed_up_tvmscript

speed_up_tvmscript()
ARCH, errors = sys.argv[1], {}


def compare(name, mod, executable, sizes):
    on_cpu = tvm.compile(mod, CPU)
    for size in sizes:
        arrays = arguments(mod, size)
        errors[f"{name} at {size}"] = relative_error(
            run(executable, tvm.cuda(), arrays), run(on_cpu, tvm.cpu(), arrays)
        )


@settings(derandomize=True, database=None, deadline=None, max_examples=2, phases=[Phase.generate])
@given(LAYERS)
def compare_layers(layer):
    compare(layer, layer.module(), tltoolkit.compile(layer.module(), ARCH), [layer.m])


static, dynamic = MODELS["static"](), MODELS["dynamic"]()
tltoolkit.compile(static, ARCH).export_library("static.so")
compare("static", static, tvm.runtime.load_module("./static.so"), [24])
compare("dynamic", dynamic, tltoolkit.compile(dynamic, ARCH), [24, 13])
compare_layers()
print(json.dumps({"errors": errors, "modules": [each for each in sys.modules if ".tensor_intrin" in each]}))
