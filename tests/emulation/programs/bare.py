"""A host program with no framework, which calls the stand-in driver itself. Its arguments name the launches to make."""

import ctypes
import sys

from tltoolkit.emulation.driver.runtime import host_code, start_serving

BODIES = {
    "sound": "st.global.u32 [%own], %number;",
    "race": "setp.lt.u32 %p, %block, 62; @%p ret; st.global.u32 [%lane], %number;",
    "overrun": "st.global.u32 [%own+4], %number;",
    "unset": "ld.global.u32 %number, [%own]; add.u32 %number, %number, 1; st.global.u32 [%own], %number;",
    "warning": "st.global.u32 [%own], %number; ld.global.nc.u32 %number, [%own]; st.global.u32 [%own], %number;",
    "trap": "trap;",
    "unknown": "vadd.u32.u32.u32 %number, %number, %number;",
}
PTX = """.version 8.0
.target sm_80
.address_size 64
.visible .entry {}(.param .u64 out) {{
.reg .u32 %number, %block, %thread; .reg .u64 %out, %own, %lane; .reg .pred %p;
ld.param.u64 %out, [out]; mov.u32 %block, %ctaid.x; mov.u32 %thread, %tid.x; mad.lo.u32 %number, %block, 32, %thread;
mad.wide.u32 %own, %number, 4, %out; mad.wide.u32 %lane, %thread, 4, %out;
{}
}}
"""
BLOCKS = 64

start_serving()
cuda = ctypes.CDLL("libcuda.so.1")


def launch(name):
    module, function, out = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    result = (ctypes.c_uint32 * (32 * BLOCKS))()
    size, parameters = ctypes.c_size_t(ctypes.sizeof(result)), (ctypes.c_void_p * 1)(ctypes.addressof(out))
    with host_code([]):
        cuda.cuModuleLoadData(ctypes.byref(module), PTX.format(name, BODIES[name]).encode())
        cuda.cuModuleGetFunction(ctypes.byref(function), module, name.encode())
        cuda.cudaMalloc(ctypes.byref(out), size)
        cuda.cuLaunchKernel(function, BLOCKS, 1, 1, 32, 1, 1, 0, None, parameters, None)
        cuda.cudaMemcpy(result, out, size, 2)
    return list(result)


if __name__ == "__main__":
    for each in sys.argv[1:]:
        if each.isdigit():
            sys.exit(int(each))
        print(each, sum(launch(each)))
