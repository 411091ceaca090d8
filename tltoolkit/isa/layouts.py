"""How A and B lie in memory, in PTX's terms."""

from enum import StrEnum

from tltoolkit.errors import InputError


class Layout(StrEnum):
    """The order of A (MxK), then of B (KxN). `row.col` keeps K contiguous in both."""

    ROW_COL = "row.col"
    ROW_ROW = "row.row"
    COL_COL = "col.col"
    COL_ROW = "col.row"

    @property
    def a_k_major(self) -> bool:
        return self.startswith("row")

    @property
    def b_k_major(self) -> bool:
        return self.endswith("col")

    @classmethod
    def of(cls, a_k_major: bool, b_k_major: bool) -> "Layout":
        return cls(f"{'row' if a_k_major else 'col'}.{'col' if b_k_major else 'row'}")

    @classmethod
    def parse(cls, text: str) -> "Layout":
        try:
            return cls(text.strip().lower().replace("_", ".").replace("-", "."))
        except ValueError:
            raise InputError(f"{text!r} is not a layout; use one of {', '.join(cls)}") from None
