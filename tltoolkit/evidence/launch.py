"""`launch.json`: all that a host needs to run a result folder's kernels."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from tltoolkit.evidence import SCHEMA


@dataclass(frozen=True)
class Matrix:
    """A dense row-major buffer in global memory. `dtype` is NumPy's name, or that of ml_dtypes."""

    name: str
    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class TensorMapSpec:
    """The arguments of cuTensorMapEncodeTiled, innermost dimension first. Out-of-bounds elements read as zero."""

    buffer: str
    dims: tuple[int, ...]
    stride_bytes: tuple[int, ...]
    box: tuple[int, ...]
    swizzle_bytes: int
    l2_promotion_bytes: int


@dataclass(frozen=True)
class Argument:
    """A pointer to a buffer or workspace, or one of the launch's tensor maps by value."""

    buffer: str | None = None
    tensor_map: int | None = None


@dataclass(frozen=True)
class Launch:
    kernel: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    cluster: tuple[int, ...]
    shared_bytes: int
    """Dynamic shared memory."""
    arguments: tuple[Argument, ...]
    tensor_maps: tuple[TensorMapSpec, ...]
    programmatic_dependent: bool = False
    """It may start before the launch ahead of it has ended, and waits for that itself, with `griddepcontrol.wait`."""
    cooperative: bool = False
    """All its blocks run at once, so that they can wait for each other."""


@dataclass(frozen=True)
class LaunchPlan:
    buffers: tuple[Matrix, ...]
    """A, B, any further inputs, and C."""
    workspaces: tuple[Matrix, ...]
    """Scratch buffers, which the host zeroes once."""
    launches: tuple[Launch, ...]

    def to_json(self) -> dict[str, Any]:
        return {"schema": SCHEMA, **asdict(self, dict_factory=_without_unset)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "LaunchPlan":
        def launch(fields: dict[str, Any]) -> Launch:
            arguments = tuple(Argument(**each) for each in fields["arguments"])
            tensor_maps = tuple(TensorMapSpec(**_frozen(each)) for each in fields["tensor_maps"])
            return replace(Launch(**_frozen(fields)), arguments=arguments, tensor_maps=tensor_maps)

        buffers, workspaces = (
            tuple(Matrix(**_frozen(each)) for each in data[key]) for key in ("buffers", "workspaces")
        )
        return cls(buffers, workspaces, tuple(map(launch, data["launches"])))


def _without_unset(items: list[tuple[str, Any]]) -> dict[str, Any]:
    return {key: value for key, value in items if value is not None and value is not False}


def _frozen(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()}
