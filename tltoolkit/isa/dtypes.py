"""The element types of Tensor Core operands and accumulators."""

from dataclasses import dataclass

from tltoolkit.errors import InputError


@dataclass(frozen=True)
class DType:
    """An element type under its PTX name."""

    name: str
    bits: int
    storage: str
    """TVM's and NumPy's name for the type that holds it in memory."""
    significand_bits: int | None
    """Precision, the implicit bit included; None for integers."""
    aliases: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.name

    @property
    def bytes(self) -> int:
        return self.bits // 8

    @property
    def is_integer(self) -> bool:
        return self.significand_bits is None

    @property
    def per_register(self) -> int:
        """How many elements one 32-bit register holds."""
        return 32 // self.bits

    @property
    def register(self) -> str:
        """The type of a register of accumulators in inline PTX: anything but f32 goes as raw bits."""
        return "float32" if self.name == "f32" else "uint32"


F16 = DType("f16", 16, "float16", 11, ("fp16", "float16", "half"))
BF16 = DType("bf16", 16, "bfloat16", 8, ("bfloat16", "bfp16"))
TF32 = DType("tf32", 32, "float32", 11, ("tfloat32", "tensorfloat32"))
S8 = DType("s8", 8, "int8", None, ("i8", "int8"))
E4M3 = DType("e4m3", 8, "float8_e4m3fn", 4, ("e4m3fn", "fp8e4m3", "f8e4m3", "float8e4m3", "float8e4m3fn"))
E5M2 = DType("e5m2", 8, "float8_e5m2", 3, ("fp8e5m2", "f8e5m2", "float8e5m2"))
F32 = DType("f32", 32, "float32", 24, ("fp32", "float32", "float", "single"))
S32 = DType("s32", 32, "int32", None, ("i32", "int32", "int"))

INPUT_TYPES = (F16, BF16, TF32, S8, E4M3, E5M2)
ACCUMULATOR_TYPES = (F32, F16, S32)
OUTPUT_TYPES = (F32, F16, BF16, S32)


def parse_dtype(text: str, choices: tuple[DType, ...], role: str) -> DType:
    """Find `text` among `choices`, ignoring case, `_` and `-`. `role` names the type in the error."""
    key = text.strip().lower().replace("_", "").replace("-", "")
    for dtype in choices:
        if key == dtype.name or key in dtype.aliases:
            return dtype
    raise InputError(f"{text!r} is not a Tensor Core {role} type; use one of {', '.join(map(str, choices))}")
