import re

import pytest
from pygments.token import Error, Keyword
from support import CORPUS, ROOT

from tltoolkit.evidence.folder import ResultFolder
from tltoolkit.ptx.lexers import PtxLexer, SassLexer
from tltoolkit.site import markup
from tltoolkit.site.evidence_pages import Catalogue


def test_the_home_page_stays_short():
    assert len(re.sub(r"\(\S+\.md\)", "", (ROOT / "docs" / "index.md").read_text()).split()) <= 300


def test_the_reports_summary_stays_short():
    summary = (ROOT / "docs" / "report.md").read_text().partition("## Summary")[2].partition("\n## ")[0]
    assert 100 < len(summary.split()) <= 300


def test_lexers_find_the_opcodes(small_folder):
    ptx = (CORPUS / "compilers" / "triton_gemm_tma_bf16_sm90a.ptx").read_text()
    for lexer, text, opcode in (
        (PtxLexer(), ptx, "wgmma"),
        (SassLexer(), (small_folder / "kernel.sass").read_text(), "HMMA"),
    ):
        tokens = list(lexer.get_tokens(text))
        assert (Keyword, opcode) in tokens
        assert Error not in {kind for kind, _ in tokens}


@pytest.mark.parametrize("stale", [False, True])
def test_a_users_folder_gets_a_page_with_its_gpu_records(stale, small_folder):
    folder = ResultFolder.open(small_folder)
    digest = "0" * 64 if stale else folder.evidence.hashes["kernel.ptx"]
    folder.add_gpu_record(
        {"kind": "run", "card": {"name": "<b>card"}, "status": "pass", "reason": "", "ptx_sha256": digest}
    )
    catalogue = Catalogue({})
    catalogue.add(folder, is_local=True)
    ((name, page),) = catalogue.pages()
    assert f"({name}.md)" in catalogue.listing(catalogue.local)
    assert "&lt;b&gt;card" in page
    assert ("out of date" in page) == stale


def test_source_text_cannot_close_its_fence():
    assert markup.fence("```\n# x").startswith("````text")
