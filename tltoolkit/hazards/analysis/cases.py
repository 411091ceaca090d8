"""Values that are one of a few known ones, such as the slot of a ring after a loop of unknown length.

Where paths meet with different known values, we keep a table with one *case* for each way to have come. All the
registers of that meeting share its *choice* of case, so their relation survives: if `head` and `tail` are 0 and 0 on
one path and 4 and 4 on another, `head - tail` is still 0. An instruction on such values is computed case by case.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

from tltoolkit.hazards.analysis.conditions import CaseSet, Condition
from tltoolkit.hazards.analysis.values import BlockValues, Number, Predicate, Table, Value

MOST_CASES = 24
_MOST_COMBINATIONS = 4 * MOST_CASES


class Arrival(NamedTuple):
    """What one of two paths brings to their meeting."""

    registers: Mapping[str, Value]
    assumed: frozenset[Condition]


def table_of(values: BlockValues, value: Value) -> Table | None:
    """The value in each case, if it has cases."""
    if isinstance(value, Predicate):
        return values.tables.get(value)
    table = values.tables.get(value.unknown)
    if table is None:
        return None
    known_part = Number(value.offset, value.per_thread, array=value.array)
    return Table(table.choice, tuple([values.add(known_part, values.as_number(each)) for each in table.cases]))


def by_cases(
    values: BlockValues, compute: Callable[[tuple[Value, ...]], Sequence[Value]], arguments: tuple[Value, ...]
) -> Sequence[Value] | None:
    """The results of `compute` in every case. None unless the arguments are known apart from one choice."""
    open_keys = [key for each in arguments if (key := _key(each))]
    choices = {values.tables[key].choice if key in values.tables else None for key in open_keys}
    if len(choices) != 1 or (choice := choices.pop()) is None:
        return None
    count = len(values.tables[open_keys[0]].cases)
    columns = [table.cases if (table := table_of(values, each)) else (each,) * count for each in arguments]
    rows = list(zip(*columns, strict=True))
    results = {row: compute(row) for row in dict.fromkeys(rows)}
    if any(_key(each) for result in results.values() for each in result):
        return None
    return [_merge(values, choice, cases) for cases in zip(*map(results.get, rows), strict=True)]


def any_up_to(values: BlockValues, greatest: int) -> Number:
    """A new unknown with a case for each number from 0 to `greatest`."""
    return values.as_number(_merge(values, values.new_id(), list(map(Number, range(greatest + 1)))))


def choose_by_cases(values: BlockValues, selector: Predicate, a: Value, b: Value) -> Value:
    """As `BlockValues.choose`, but case by case where that is possible."""

    def choose(row: tuple[Value, ...]) -> list[Value]:
        return [values.choose(values.as_predicate(row[0]), row[1], row[2])]

    return (by_cases(values, choose, (selector, a, b)) or choose((selector, a, b)))[0]


def meet(values: BlockValues, first: Arrival, second: Arrival, names: Sequence[str]) -> dict[str, Value]:
    """The values of `names` where all threads have come by `first` or all by `second`.

    Registers that have no few known values are left out. If the rest have too many combinations, those with the most
    values, such as a loop's counter, are left out too.
    """
    names = [name for name in names if all(_has_cases(values, each.registers[name]) for each in (first, second))]
    while names:
        sides = [_rows(values, each, names) for each in (first, second)]
        if None not in sides:
            rows = list(dict.fromkeys(row for side in sides for row in side or ()))
            if 0 < len(rows) <= MOST_CASES:
                choice = values.new_id()
                columns = zip(names, zip(*rows, strict=True), strict=True)
                return {name: _merge(values, choice, cases) for name, cases in columns}
        counts = {name: sum(_count(values, each.registers[name]) for each in (first, second)) for name in names}
        most = max(counts.values())
        names = [name for name in names if counts[name] < most]
    return {}


def _key(value: Value) -> int | Predicate:
    """Under what its table would stand. 0 for a value that is fully known."""
    if isinstance(value, Number):
        return value.unknown
    return value if value.may_hold & value.may_fail else 0


def _has_cases(values: BlockValues, value: Value) -> bool:
    return isinstance(value, Number) and (not value.unknown or value.unknown in values.tables)


def _count(values: BlockValues, value: Value) -> int:
    table = values.tables.get(_key(value))
    return len(set(table.cases)) if table else 1


def _rows(values: BlockValues, arrival: Arrival, names: Sequence[str]) -> list[tuple[Value, ...]] | None:
    """Each combination of values that the registers can have on one path. None if there are too many."""
    held = [arrival.registers[name] for name in names]
    tables = [table_of(values, each) for each in held]
    possible = {
        table.choice: values.conditions.possible_cases(arrival.assumed, table.choice, len(table.cases))
        for table in {table.choice: table for table in tables if table}.values()
    }
    if prod(map(len, possible.values())) > _MOST_COMBINATIONS:
        return None
    picks = [dict(zip(possible, each, strict=True)) for each in product(*possible.values())]
    return [
        tuple([table.cases[pick[table.choice]] if table else value for value, table in zip(held, tables, strict=True)])
        for pick in picks
    ]


def _merge(values: BlockValues, choice: int, cases: Sequence[Value]) -> Value:
    """One value for known `cases`. Equal tables get one unknown, so that it cancels between them."""
    if cases.count(cases[0]) == len(cases):
        return cases[0]
    if isinstance(cases[0], Predicate):
        return _merge_predicates(values, choice, tuple(map(values.as_predicate, cases)))
    numbers = list(map(values.as_number, cases))
    arrays = {each.array for each in numbers} - {None}
    has_one_pattern = all(each.per_thread is numbers[0].per_thread for each in numbers)
    if has_one_pattern:
        low, high = min(each.offset for each in numbers), max(each.offset for each in numbers)
    else:
        low, high = min(each.low for each in numbers), max(each.high for each in numbers)
    steps = [Number(each.offset - low, None if has_one_pattern else each.per_thread) for each in numbers]
    table = Table(choice, tuple(steps))
    values.tables[unknown := values.id_of(table)] = table
    pattern, array = numbers[0].per_thread if has_one_pattern else None, arrays.pop() if len(arrays) == 1 else None
    return Number(low, pattern, unknown, high - low, not has_one_pattern, array)


def _merge_predicates(values: BlockValues, choice: int, cases: tuple[Predicate, ...]) -> Predicate:
    may_hold = may_fail = 0
    for each in cases:
        may_hold, may_fail = may_hold | each.may_hold, may_fail | each.may_fail
    undecided, table = may_hold & may_fail, Table(choice, cases)
    varies = any(each.may_hold & undecided and each.may_fail & undecided for each in cases)
    if varies:
        condition = values.id_of(table)
    else:
        holds_in = sum(1 << case for case, each in enumerate(cases) if each.may_hold & undecided)
        fails_in = ((1 << len(cases)) - 1) & ~holds_in
        condition = values.id_of((choice, min(holds_in, fails_in))) * (1 if holds_in < fails_in else -1)
        values.conditions.cases |= {condition: CaseSet(choice, holds_in), -condition: CaseSet(choice, fails_in)}
    merged = Predicate(may_hold, may_fail, condition, varies)
    values.tables |= {merged: table, ~merged: Table(choice, tuple(~each for each in cases))}
    return merged
