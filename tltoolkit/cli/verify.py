"""`tltoolkit verify`"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tltoolkit.cli import output
from tltoolkit.errors import InputError

if TYPE_CHECKING:
    from tltoolkit.site.judging import Judgement


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=output.PATH)
@output.json_option
def command(paths: tuple[Path, ...], as_json: bool) -> int:
    """Build what each claim block describes, and check the claim.

    PATH is a Markdown file, a literate module, or a folder of them. A .py source is run.
    """
    return report(check(paths), as_json=as_json)


def check(paths: Sequence[Path]) -> list["Judgement"]:
    from tltoolkit.site.blocks import find_blocks
    from tltoolkit.site.claims import parse_claim
    from tltoolkit.site.verification import verify_claims

    claims = [parse_claim(block) for block in find_blocks(paths)]
    if not claims:
        raise InputError(f"there is no claim in {', '.join(map(str, paths))}; a claim is a block fenced as ```claim")
    with output.progress("Verifying", len({claim.subject for claim in claims})) as advance:
        return verify_claims(claims, advance)


def report(judgements: Sequence["Judgement"], *, as_json: bool, **more: object) -> int:
    if as_json:
        claims = [
            {"file": str(each.claim.block.file), "line": each.claim.block.line, "status": each.status}
            | {"assertions": [asdict(finding) for finding in each.findings]}
            for each in judgements
        ]
        output.print_json(claims=claims, **more)
    else:
        console, counts = output.console(), Counter(each.status for each in judgements)
        for each in judgements:
            for finding in (finding for finding in each.findings if not finding.holds):
                line = f"{each.claim.block}: expected {finding.expected}, found {finding.found}"
                console.print(output.printable(line.replace("\n", " ")), soft_wrap=True)
        console.print(f"Claims: {counts['pass']} true, {counts['fail']} false, {counts['undecided']} undecided.")
    return output.exit_code(each.status for each in judgements)
