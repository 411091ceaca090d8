"""The functions that PTX may call without a body, because the driver or the toolkit links them in.

None of them synchronises a block or has shared memory.
"""

import re

_SYSTEM_CALLS = "vprintf|malloc|free|__assertfail|__assert_fail|__cxa_pure_virtual"
_NUMBER = "(?:u?int|u?ll|longlong|float|double|half|hiint|loint|hiloint)"
_LIBDEVICE = (
    "(?:fast_)?(?:a?(?:sin|cos|tan)h?|atan2|(?:sin|cos|sincos)(?:pi)?|exp(?:2|10|m1)?|log(?:2|10|1p|b)?|powi?|fdivide"
    "|r?(?:sqrt|cbrt|hypot|norm(?:[34]d)?)|erf(?:c|cx|inv|cinv)?|normcdf(?:inv)?|[lt]gamma|[jy][01n]|cyl_bessel_i[01]"
    "|ceil|floor|trunc|(?:ll)?(?:round|rint)|nearbyint|f(?:abs|dim|ma|max|min|mod|rexp)|rem(?:ainder|quo)|modf|ldexp"
    "|scalbn|ilogb|copysign|nextafter|nan|saturate|finite|is(?:finite|inf|nan)|signbit)[fd]?"
    "|(?:[fd](?:add|sub|mul|div|rcp|r?sqrt)|fmaf?(?:_ieee)?)_r[nzud]|rcp64h"
    "|u?(?:ll)?(?:abs|min|max|sad|r?hadd|mul24|mulhi|mul64hi)|(?:brev|clz|ffs|popc)(?:ll)?|byte_perm"
    f"|{_NUMBER}(?:2|_as_){_NUMBER}(?:_r[nzud])?"
)
_DEVICE_RUNTIME = (
    "(?:Device(?:Get(?:Attribute|CacheConfig|Limit|SharedMemConfig)|Synchronize)|Event(?:Create|Record)(?:WithFlags)?"
    "|EventDestroy|Stream(?:CreateWithFlags|Destroy|WaitEvent)|Malloc|Free|Mem(?:cpy|set)(?:[23]D)?Async"
    "|Get(?:Device|DeviceCount|ErrorName|ErrorString|LastError|ParameterBuffer(?:V2)?)|PeekAtLastError"
    "|LaunchDevice(?:V2)?|FuncGetAttributes|RuntimeGetVersion|OccupancyMaxActiveBlocksPerMultiprocessor(?:WithFlags)?"
    "|Graph(?:Launch|SetConditional|KernelNode(?:SetEnabled|SetGridDim|SetParam|UpdatesApply))"
    "|CGGet(?:IntrinsicHandle|Rank|Size))(?:_ptsz)?"
)


def is_library_function(name: str) -> bool:
    pattern = f"{_SYSTEM_CALLS}|__nv_(?:{_LIBDEVICE})|(?:cuda|__cudaCDP2){_DEVICE_RUNTIME}"
    return re.fullmatch(pattern, name) is not None
