"""Put a built site in its folder, and leave alone what the user has added there."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tltoolkit.errors import InputError
from tltoolkit.files import read_text, write_atomically

_STYLE_SHEET = "assets/tltoolkit.css"
_LISTING = ".tltoolkit-files"
"""The files of the last build, one a line. Release 0.1.0 wrote none, so nothing is deleted from a site of its."""


@contextmanager
def _writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write to {folder} ({error.strerror}); choose another --site-dir") from None


def _files_under(folder: Path) -> set[str]:
    return {each.relative_to(folder).as_posix() for each in folder.rglob("*") if not each.is_dir()}


def require_site_folder(folder: Path) -> None:
    """It must be new, empty or an earlier site."""
    with _writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        home = folder / "index.html"
        is_site = (folder / _STYLE_SHEET).exists() and home.is_file() and _STYLE_SHEET.encode() in home.read_bytes()
        if any(folder.iterdir()) and not is_site:
            raise InputError(f"{folder} holds other files than a site of tltoolkit; choose an empty --site-dir")


def update_site_folder(folder: Path, built: Path) -> None:
    """Copy `built` there, and delete those files of the last build that this one lacks."""
    with _writing_to(folder):
        new, present, ours = _files_under(built), _files_under(folder), set()
        if _LISTING in present:
            ours = present.intersection(read_text(folder / _LISTING).split("\n"))
            if theirs := sorted(new & present - ours):
                raise InputError(
                    f"{folder / theirs[0]} is not ours to replace; move it away, or choose another --site-dir"
                )
        write_atomically(folder / _LISTING, "\n".join(sorted(ours | new)))  # first, in case the copy is cut short
        for name in new:
            write_atomically(folder / name, (built / name).read_bytes())
        for name in ours - new:
            (folder / name).unlink()
        write_atomically(folder / _LISTING, "\n".join(sorted(new)))
