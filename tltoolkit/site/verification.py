"""Check many claims, building each subject once."""

import os
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tltoolkit.errors import InputError, ToolkitError, UndecidedError
from tltoolkit.mre.cases import Case
from tltoolkit.mre.runner import BUILD_TIMEOUT_SECONDS, build_cases
from tltoolkit.site.claims import Claim, Source
from tltoolkit.site.judging import Assertion, Judgement, judge
from tltoolkit.site.subjects import SourceJob, Subject, build_source, from_built
from tltoolkit.tir.compat.parsing_speed import speed_up_tvmscript
from tltoolkit.workers import run_isolated

Outcomes = dict[Case | Source, Subject | ToolkitError]


def build_subjects(claims: Sequence[Claim], on_built: Callable[[str], None] = lambda _: None) -> Outcomes:
    outcomes: Outcomes = {}

    def record(what: Case | Source, outcome: Subject | ToolkitError) -> None:
        outcomes[what] = outcome
        on_built(what.name if isinstance(what, Case) else what.file.name)

    cases = dict.fromkeys(claim.subject for claim in claims if isinstance(claim.subject, Case))
    for case in filter(lambda case: case.obstacle, cases):
        record(case, Subject(rejection=case.obstacle))
    for case, built, _ in build_cases([case for case in cases if not case.obstacle]):
        record(case, built if isinstance(built, ToolkitError) else from_built(built))

    for source, outcome in _build_sources(claims):
        record(source, outcome)
    return outcomes


def _build_sources(claims: Sequence[Claim]) -> Iterator[tuple[Source, Subject | ToolkitError]]:
    """The warnings of a build that fails just as its claims say go with its subject. All others are printed."""
    about: dict[Source, list[Claim]] = defaultdict(list)
    for claim in claims:
        if isinstance(claim.subject, Source):
            about[claim.subject].append(claim)
    with tempfile.TemporaryDirectory(prefix="tltoolkit-") as logs:
        jobs = [
            SourceJob(
                source,
                assembled=any(each.needs_sass or each.rejected for each in its_claims),
                log=Path(logs, str(number)) if all(each.rejected for each in its_claims) else None,
            )
            for number, (source, its_claims) in enumerate(about.items())
        ]
        for index, outcome in run_isolated(
            build_source, jobs, len(os.sched_getaffinity(0)), BUILD_TIMEOUT_SECONDS, speed_up_tvmscript
        ):
            source, log = jobs[index].source, jobs[index].log
            if log and log.exists():
                printed = log.read_text(encoding="utf-8", errors="replace")
                if isinstance(outcome, Subject) and _fails_as_claimed(outcome, about[source]):
                    outcome.printed = printed
                else:
                    sys.stderr.write(printed)
            yield source, outcome


def _fails_as_claimed(subject: Subject, claims: Sequence[Claim]) -> bool:
    return all(judge(claim, subject).status == "pass" for claim in claims)


def verify_claims(claims: Sequence[Claim], on_built: Callable[[str], None] = lambda _: None) -> list[Judgement]:
    outcomes, judgements = build_subjects(claims, on_built), []
    for claim in claims:
        outcome = outcomes[claim.subject]
        if isinstance(outcome, InputError):
            raise InputError(f"{claim.block}: {outcome}")
        if isinstance(outcome, ToolkitError):
            # A crash is no refusal, so it cannot satisfy `rejected` either.
            holds = None if isinstance(outcome, UndecidedError) else False
            judgements.append(Judgement(claim, (Assertion("a build that ends", str(outcome), holds),)))
        else:
            judgements.append(judge(claim, outcome))
    return judgements
