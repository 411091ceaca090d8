"""Each Python under `emulate` imports a copy of this as it starts. It must parse on old versions, and load little."""

import importlib.machinery
import importlib.util
import os
import sys

_HOME = os.path.dirname(__file__)  # noqa: PTH120  (pathlib is slow to import)

if sys.version_info >= (3, 11):  # noqa: UP036  (this is not our own interpreter)
    importlib.import_module("tltoolkit.emulation.startup").start()
else:
    with open(_HOME + "/too-old", "w") as marker:  # noqa: PTH123
        marker.write(sys.executable + " is Python " + sys.version.split()[0])

# This file hides the program's own, which must still run.
_own = importlib.machinery.PathFinder.find_spec("sitecustomize", [each for each in sys.path if each != _HOME])
if _own and _own.loader:
    _own.loader.exec_module(importlib.util.module_from_spec(_own))
