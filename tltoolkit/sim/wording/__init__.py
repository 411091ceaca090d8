"""The core's raw events as findings. Importing a module enters its narrators in `scene.NARRATORS`."""

from tltoolkit.sim.wording import accesses, barriers, global_races, hangs, lifetimes, profile, races, unset, warpgroups

__all__ = ["accesses", "barriers", "global_races", "hangs", "lifetimes", "profile", "races", "unset", "warpgroups"]
