"""Static rules for a kernel's synchronisation. Nothing here runs the kernel, or needs TVM or NumPy.

`analysis/` turns a kernel into a graph of events, and each rule reads that graph. `docs/analysis.md` shows how.
"""

from tltoolkit.hazards.examination import RULES, Examination, examine, find_hazards

__all__ = ["RULES", "Examination", "examine", "find_hazards"]
