"""Conditions that cannot be decided without the launch or the data, such as `n < 4` for a parameter `n`.

Each gets a number, so that two branches on one condition are known to go the same way. Its negative is the opposite
condition.
"""

from typing import NamedTuple, TypeAlias

Condition: TypeAlias = int

NO_CONDITION: Condition = 0
"""Stands where the outcome is known."""


class Bounds(NamedTuple):
    """What a comparison says: the unknown quantity numbered `subject` lies from `low` to `high`, both included."""

    subject: int
    low: float
    high: float


class CaseSet(NamedTuple):
    """What a test of a value with few cases says: `choice` is one of the cases whose bit is set in `mask`."""

    choice: int
    mask: int


class Conditions:
    """Knows which conditions contradict each other, as `n < 1` and `n > 4` do."""

    def __init__(self) -> None:
        self.bounds: dict[Condition, Bounds] = {}
        """Has an entry for each condition that confines an integer to one range."""
        self.cases: dict[Condition, CaseSet] = {}

    def subject(self, condition: Condition) -> int:
        """The number of the quantity that is tested. A condition that is no comparison is its own subject."""
        if cases := self.cases.get(condition):
            return cases.choice
        bounds = self.bounds.get(abs(condition))
        return bounds.subject if bounds else abs(condition)

    def rule_out(self, assumed: frozenset[Condition], condition: Condition) -> bool:
        """Whether `condition` is certainly false where all of `assumed` hold."""
        if -condition in assumed:
            return True
        if cases := self.cases.get(condition):
            return not cases.mask & self._possible(assumed, cases.choice)
        wanted = self.bounds.get(condition)
        if wanted is None:
            return False
        return any(
            known.subject == wanted.subject and (known.high < wanted.low or wanted.high < known.low)
            for known in filter(None, map(self.bounds.get, assumed))
        )

    def possible_cases(self, assumed: frozenset[Condition], choice: int, count: int) -> list[int]:
        """Those of the `count` cases of `choice` in which all of `assumed` can hold."""
        mask = self._possible(assumed, choice)
        return [case for case in range(count) if mask >> case & 1]

    def _possible(self, assumed: frozenset[Condition], choice: int) -> int:
        mask = -1
        for known in filter(None, map(self.cases.get, assumed)):
            mask &= known.mask if known.choice == choice else -1
        return mask
