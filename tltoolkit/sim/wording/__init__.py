"""The core's raw events as findings. Importing a module enters its narrators in `scene.NARRATORS`."""

from tltoolkit.sim.wording import accesses, barriers, hangs, races

__all__ = ["accesses", "barriers", "hangs", "races"]
