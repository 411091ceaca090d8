"""`tltoolkit docs build` and `tltoolkit docs serve`"""

import contextlib
import tempfile
from functools import partial
from pathlib import Path

import click

from tltoolkit.cli import output, verify
from tltoolkit.errors import InputError

_site_dir = click.option(
    "--site-dir", metavar="DIR", type=output.PATH, help="Where the site goes. Default: site, in the checkout."
)
_evidence = output.single_option(
    "--evidence", metavar="DIR", type=output.PATH, help="Your own result folders, to show too. Default: evidence."
)


@click.group(no_args_is_help=False)
def command() -> None:
    """Build or serve the docs site, in a checkout."""


def _tell(progress: str) -> None:
    click.echo(output.printable(progress), err=True)


def _build(site_dir: Path | None, evidence: Path | None, *, as_json: bool) -> tuple[int, Path]:
    from tltoolkit.cli.reference import option_tables, transcript
    from tltoolkit.site.building import build_site, check_can_build
    from tltoolkit.site.checkout import Checkout
    from tltoolkit.site.material import Material

    checkout = Checkout.around(Path())
    site_dir = site_dir or checkout.root / "site"
    if evidence and not evidence.is_dir():
        raise InputError(f"{evidence} is not a folder; give the --out folder of `tltoolkit mre`")
    check_can_build(checkout, site_dir)
    judgements = verify.check([checkout.docs, *checkout.literate])
    if any(each.status != "pass" for each in judgements):
        return verify.report(judgements, as_json=as_json), site_dir
    evidence = evidence or checkout.root / "evidence"
    with tempfile.TemporaryDirectory(prefix="tltoolkit-") as scratch:
        material = Material(checkout, Path(scratch), evidence, list(option_tables()), transcript, _tell)
        build_site(material, judgements, site_dir)
    verify.report(judgements, as_json=as_json, site=str(site_dir))
    if not as_json:
        click.echo(output.printable(f"The site is at {site_dir / 'index.html'}"))
    return 0, site_dir


@command.command()
@_site_dir
@_evidence
@output.json_option
def build(site_dir: Path | None, evidence: Path | None, as_json: bool) -> int:
    """Verify every claim, run the stages and build the site. A false claim fails the build."""
    return _build(site_dir, evidence, as_json=as_json)[0]


@command.command()
@_site_dir
@_evidence
@click.option("--port", metavar="N", type=click.IntRange(0, 65535), default=8000, help="The port on 127.0.0.1.")
def serve(site_dir: Path | None, evidence: Path | None, port: int) -> int:
    """Build the site, then serve it on this machine until Ctrl-C."""
    from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

    try:
        server = ThreadingHTTPServer(("127.0.0.1", port), SimpleHTTPRequestHandler)
    except OSError as error:
        raise InputError(f"cannot listen on port {port} ({error.strerror}); choose another with --port") from None
    with server:
        code, built = _build(site_dir, evidence, as_json=False)
        if code == 0:
            server.RequestHandlerClass = partial(SimpleHTTPRequestHandler, directory=str(built))
            click.echo(f"Serving it at http://127.0.0.1:{server.server_port}/")
            with contextlib.suppress(KeyboardInterrupt):
                server.serve_forever()
    return code
