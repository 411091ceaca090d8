"""Check many claims, building each subject once."""

import os
from collections.abc import Callable, Sequence

from tltoolkit.errors import InputError, ToolkitError, UndecidedError
from tltoolkit.mre import cache
from tltoolkit.mre.cases import Case
from tltoolkit.mre.runner import BUILD_TIMEOUT_SECONDS
from tltoolkit.site.claims import Claim, Source
from tltoolkit.site.judging import Finding, Judgement, judge
from tltoolkit.site.subjects import Subject, build_subject, from_built
from tltoolkit.workers import run_isolated

Outcomes = dict[Case | Source, Subject | ToolkitError]


def build_subjects(claims: Sequence[Claim], on_built: Callable[[str], None] = lambda _: None) -> Outcomes:
    outcomes: Outcomes = {}
    jobs: dict[Case | Source, bool] = {}
    for claim in claims:
        what = claim.subject
        if isinstance(what, Case) and what.obstacle:
            outcomes[what] = Subject(rejection=what.obstacle)
        elif isinstance(what, Case) and (built := cache.load(what)):
            outcomes[what] = from_built(built)
        else:
            jobs[what] = jobs.get(what, False) or claim.needs_sass or bool(claim.rejected)
    pending = list(jobs.items())
    for index, outcome in run_isolated(build_subject, pending, len(os.sched_getaffinity(0)), BUILD_TIMEOUT_SECONDS):
        what = pending[index][0]
        outcomes[what] = outcome
        on_built(what.name if isinstance(what, Case) else what.file.name)
    return outcomes


def verify_claims(claims: Sequence[Claim], on_built: Callable[[str], None] = lambda _: None) -> list[Judgement]:
    outcomes, judgements = build_subjects(claims, on_built), []
    for claim in claims:
        outcome = outcomes[claim.subject]
        if isinstance(outcome, InputError):
            raise InputError(f"{claim.block}: {outcome}")
        if isinstance(outcome, ToolkitError):
            # A crash is no refusal, so it cannot satisfy `rejected` either.
            holds = None if isinstance(outcome, UndecidedError) else False
            judgements.append(Judgement(claim, (Finding("a build that ends", str(outcome), holds),)))
        else:
            judgements.append(judge(claim, outcome))
    return judgements
