"""The one way in for a user's kernels: `inspect`, `check` and the test helpers all read through it."""

from tltoolkit.inputs.objects import read_object
from tltoolkit.inputs.program import BuildOptions, Origin, Part, Program
from tltoolkit.inputs.reading import read_inputs

__all__ = ["BuildOptions", "Origin", "Part", "Program", "read_inputs", "read_object"]
