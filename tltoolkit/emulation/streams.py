"""Launches run one by one, as they are made, whatever their streams."""

from tltoolkit.emulation import records

_used: set[int] = set()


def launches_on(stream: int) -> None:
    _used.add(stream)
    if len(_used) > 1:
        records.note(
            "launches on different streams ran one after another, so races between streams were not looked for"
        )
