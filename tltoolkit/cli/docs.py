"""`tltoolkit docs build` and `tltoolkit docs serve`"""

import contextlib
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from tltoolkit.cli import output, verify
from tltoolkit.errors import InputError

app = typer.Typer(help="Build or serve the docs site, in a checkout.")

SiteDir = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Where the site goes. Default: site, in the checkout.")
]
Evidence = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Your own result folders, to show too. Default: evidence.")
]


def _build(site_dir: Path | None, evidence: Path | None, *, as_json: bool) -> tuple[int, Path]:
    from tltoolkit.site.building import build_site, check_can_build
    from tltoolkit.site.checkout import Checkout

    checkout = Checkout.around(Path())
    site_dir = site_dir or checkout.root / "site"
    if evidence and not evidence.is_dir():
        raise InputError(f"{evidence} is not a folder; give the --out folder of `tltoolkit mre`")
    check_can_build(checkout, site_dir)
    judgements = verify.check([checkout.docs, checkout.stages])
    if any(each.status != "pass" for each in judgements):
        return verify.report(judgements, as_json=as_json), site_dir
    build_site(checkout, judgements, site_dir, evidence or checkout.root / "evidence", partial(typer.echo, err=True))
    verify.report(judgements, as_json=as_json, site=str(site_dir))
    if not as_json:
        typer.echo(f"The site is at {site_dir / 'index.html'}")
    return 0, site_dir


@app.command()
def build(site_dir: SiteDir = None, evidence: Evidence = None, as_json: output.JsonFlag = False) -> int:
    """Verify every claim, run the stages and build the site. A false claim fails the build."""
    return _build(site_dir, evidence, as_json=as_json)[0]


@app.command()
def serve(
    site_dir: SiteDir = None,
    evidence: Evidence = None,
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="The port on 127.0.0.1.")] = 8000,
) -> int:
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
            typer.echo(f"Serving it at http://127.0.0.1:{server.server_port}/")
            with contextlib.suppress(KeyboardInterrupt):
                server.serve_forever()
    return code
