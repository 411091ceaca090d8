"""Replace parts of a framework, and say so clearly when one is no longer where it was."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from tltoolkit.emulation import records


class Framework:
    def __init__(self, name: str, version: str, tested: Collection[str]) -> None:
        """`tested` are versions, or their first parts."""
        self._name, self._tested = f"{name} {version}", f"tested: {', '.join(tested)}"
        release = version.partition("+")[0]
        if not any(f"{release}.".startswith(f"{each}.") for each in tested):
            records.note(f"{self._name} is a version that emulate has not been tested with ({self._tested})")

    @contextmanager
    def seams(self) -> Iterator[None]:
        """For code that reaches into the framework."""
        try:
            yield
        except (AttributeError, ImportError) as error:
            self.refuse(str(error))

    def refuse(self, change: str) -> None:
        records.refuse(self._name, f"it has changed where emulate attaches to it: {change} ({self._tested})")


def replace(owner: object, name: str, value: object) -> None:
    """Unlike `setattr`, it raises AttributeError if there is nothing to replace."""
    getattr(owner, name)
    setattr(owner, name, value)


def around(owner: object, name: str, wrapper: Callable[..., Any]) -> None:
    """`wrapper` gets the original function before the call's arguments."""
    original = getattr(owner, name)

    @wraps(original)
    def wrapped(*arguments: Any, **options: Any) -> Any:
        return wrapper(original, *arguments, **options)

    setattr(owner, name, wrapped)


def returning(value: object) -> Callable[..., Any]:
    return lambda *_, **__: value


def refusing(what: str, advice: str = "") -> Callable[..., Any]:
    return lambda *_, **__: records.refuse(what, advice)
