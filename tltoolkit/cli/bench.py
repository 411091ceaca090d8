"""`tltoolkit bench`"""

from tltoolkit.cli import output
from tltoolkit.cli.gpu_results import Folders, report
from tltoolkit.gpu.jobs import Kind


def command(folders: Folders, as_json: output.JsonFlag = False) -> int:
    """Validate result folders on a GPU, then time them beside cuBLAS. Needs CuPy, not TVM."""
    return report(Kind.BENCH, folders, as_json=as_json)
