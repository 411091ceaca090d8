"""`tltoolkit run`"""

from tltoolkit.cli import output
from tltoolkit.cli.gpu_results import Folders, report
from tltoolkit.gpu.jobs import Kind


def command(folders: Folders, as_json: output.JsonFlag = False) -> int:
    """Run result folders on a GPU and compare with NumPy. Needs CuPy, not TVM."""
    return report(Kind.RUN, folders, as_json=as_json)
