import pytest

from tltoolkit.errors import InputError
from tltoolkit.files import write_atomically
from tltoolkit.site.site_folder import require_site_folder, update_site_folder


def site(folder, *pages):
    for name in ("index.html", "assets/tltoolkit.css", *pages):
        write_atomically(folder / name, f'<link href="assets/tltoolkit.css">{folder.name}')
    return folder


def test_a_rebuild_deletes_its_own_old_pages_and_nothing_else(tmp_path):
    out = site(tmp_path / "of the release", "CNAME")
    for pages in (["old.html"], ["new.html"]):
        require_site_folder(out)
        update_site_folder(out, site(tmp_path / pages[0], *pages))
    assert {each.name for each in out.glob("[!.]*")} == {"CNAME", "assets", "index.html", "new.html"}
    assert (out / "index.html").read_text().endswith("new.html")


def test_a_page_of_the_users_is_not_replaced(tmp_path):
    out = tmp_path / "out"
    update_site_folder(out, site(tmp_path / "first"))
    (out / "notes.html").write_text("mine")
    with pytest.raises(InputError, match=r"notes\.html is not ours"):
        update_site_folder(out, site(tmp_path / "second", "notes.html"))
    (out / "index.html").write_text("mine")
    with pytest.raises(InputError, match="holds other files"):
        require_site_folder(out)
