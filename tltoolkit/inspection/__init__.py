"""What each kernel of a program uses, and where it is slower than its author may think."""

from tltoolkit.inspection.record import FileReport, Group, KernelReport, Use
from tltoolkit.inspection.report import inspect_program

__all__ = ["FileReport", "Group", "KernelReport", "Use", "inspect_program"]
