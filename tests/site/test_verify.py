import html
import json
import os
import re
import shutil
from dataclasses import replace

import pytest
from support import ROOT, run_command, tltoolkit_cli

from tltoolkit.errors import InputError
from tltoolkit.site.blocks import find_blocks
from tltoolkit.site.claims import parse_claim
from tltoolkit.site.judging import judge
from tltoolkit.site.verdicts import render, title_of
from tltoolkit.site.verification import build_subjects, verify_claims

HEADER = ".version 8.0\n.target sm_80\n.address_size 64\n"
SAMPLE = f'source = "{ROOT / "ptx_samples" / "sm_90_wgmma.ptx"}"\n'


def page(tmp_path, *claims, encoding="utf-8", newline="\n"):
    path = tmp_path / "my page é.md"
    path.write_text("# Title\n\n" + "".join(f"```claim\n{each}\n```\n" for each in claims), encoding, newline=newline)
    return path


def claims_in(*paths):
    return [parse_claim(block) for block in find_blocks(paths)]


@pytest.mark.parametrize(
    ("assertion", "status"),
    [
        ('expect = ["wgmma.m64n16k16"]', "pass"),
        ('expect = ["mma.sync"]', "fail"),
        ('forbid = ["wgmma"]', "fail"),
        ('count = { "wgmma.mma_async" = 2 }', "fail"),
        ('order = ["fence.proxy.async", "wgmma.mma_async"]', "pass"),
        ('order = ["wgmma.mma_async", "fence.proxy.async"]', "fail"),
        ('expect_sass = ["HGMMA"]\nforbid_sass = ["HMMA"]', "pass"),
        ('rejected = "anything"', "fail"),
    ],
)
def test_assertions(assertion, status, tmp_path):
    assert [each.status for each in verify_claims(claims_in(page(tmp_path, SAMPLE + assertion)))] == [status]


@pytest.mark.parametrize("steps", ['"Bias + relu"', '["bias", "relu"]'])
def test_a_claim_takes_a_batch_and_an_epilogue(steps, tmp_path):
    text = f'arch = "sm_90"\nshape = 512\nbatch = 4\nepilogue = {steps}\nmultiprocessors = 114\nexpect = ["wgmma"]'
    (claim,) = claims_in(page(tmp_path, text))
    assert claim.subject.name == "sm_90-wgmma-f16-f32-f32-row.col-512x512x512-batch4-bias_relu-mp114"
    assert "512x512x512 (a batch of 4, bias + relu, for 114 multiprocessors)" in title_of(claim.subject)


def test_a_verdict_says_what_each_listing_has(tmp_path):
    text = 'count = { "wgmma.mma_async" = 1 }\nforbid = ["mma"]\norder = ["fence", "wgmma"]\nexpect_sass = ["HGMMA"]'
    (judgement,) = verify_claims(claims_in(page(tmp_path, SAMPLE + text)))
    shown = html.unescape(re.sub("</?code>", "`", render(judgement, tmp_path)))
    assert (
        "The PTX contains exactly 1 `wgmma.mma_async` instruction. It contains no `mma`. "
        "In the PTX, first comes `fence`, then `wgmma`. The machine code (SASS) contains `HGMMA`."
    ) in shown


def test_a_false_claim_is_reported_with_its_place_and_both_sides(tmp_path):
    path = page(tmp_path, SAMPLE + 'expect = ["wgmma"]', SAMPLE + 'expect = ["wgmma.mma_async.m64n8k16"]')
    done = tltoolkit_cli("verify", path)
    assert done.returncode == 1
    assert (
        f"{path}:7: expected wgmma.mma_async.m64n8k16 in the PTX, found none; the nearest: wgmma.mma_async"
        in done.stdout
    )
    assert [each["status"] for each in json.loads(tltoolkit_cli("verify", path, "--json").stdout)["claims"]] == [
        "pass",
        "fail",
    ]


def test_sass_that_cannot_be_read_is_undecided(tmp_path):
    path = page(tmp_path, f'source = "{ROOT / "ptx_samples" / "sm_70_mma.ptx"}"\nforbid_sass = ["HMMA"]')
    assert tltoolkit_cli("verify", path, env=os.environ | {"PATH": ""}).returncode == 3


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('arch = "sm_89"\nexpects = ["mma"]', "did you mean expect"),
        ('arch = "sm_89"\nexpect = []', "asserts nothing"),
        ('expect = ["mma"]', "no architecture"),
        ('arch = "all"\nexpect = ["mma"]', "one kernel"),
        ('arch = "sm_89"\nforbid = ["mma sync"]', "not an instruction pattern"),
        ('arch = "sm_89"\nsource = "gone.py"\nrejected = "gone"', "does not exist"),
        ('arch = "sm_89"\nforbid_sass = ["HMAA"]', "did you mean HMMA"),
        ('arch = "sm_89"\nforbid_sass = ["mma.sync"]', "no SASS instruction"),
        ('arch = "sm_89"\nforbid_sass = ["HMMA.16861"]', "16861 is not known"),
        ('arch = "sm_89"\nexpect_llvm = ["call"]', "only to a build for AMD"),
        ('arch = "gfx942"\nexpect_llvm = ["call"]', "needs a .py source"),
        ('arch = "gfx942"\nsource = "k.py"\nforbid = ["mma.sync"]', "about code for NVIDIA"),
        ('arch = "gfx942"\nsource = "k.py"\nforbid_llvm = ["llvm.amdgcn.wave.barier"]', "no intrinsic"),
        ("arch = sm_89", "not valid TOML.*line 4"),
    ],
)
def test_a_malformed_claim_is_an_error(text, words, tmp_path):
    with pytest.raises(InputError, match=f"md:3: .*{words}"):
        claims_in(page(tmp_path, text))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_pages_as_windows_saves_them(encoding, tmp_path):
    (claim,) = claims_in(page(tmp_path, 'arch = 89\nexpect = ["mma"]', encoding=encoding, newline="\r\n"))
    assert (claim.block.line, claim.expect) == (3, ("mma",))


@pytest.mark.parametrize("assertion", ['forbid = ["mma.sync"]', 'count = { "mma" = 0 }', 'forbid_sass = ["HMMA"]'])
def test_forbidding_needs_code_to_look_at(assertion, tmp_path):
    (tmp_path / "k.ptx").write_text(HEADER + ".extern .func f();\n")
    code, _, error = run_command("verify", page(tmp_path, f'source = "k.ptx"\n{assertion}'))
    assert code == 2 and "has no kernel" in error


def test_a_function_is_code_enough(tmp_path):
    (tmp_path / "k.ptx").write_text(HEADER + ".visible .func f() { ret; }\n")
    assert run_command("verify", page(tmp_path, 'source = "k.ptx"\nforbid = ["mma.sync"]'))[0] == 0


def test_a_claims_text_cannot_steer_the_terminal(tmp_path):
    path = page(tmp_path, SAMPLE + 'rejected = "x"', 'arch = 89\npath = "mma"\nexpect_cuda = ["\\u001b[2J[red]x"]')
    code, shown, _ = run_command("verify", path.rename(tmp_path / "\x1b[2J.md"))
    assert (code, "\x1b" in shown, "[2J[red]x" in shown) == (1, False, True)


def test_changing_any_instruction_in_our_claims_makes_them_false():
    claims = [each for each in claims_in(ROOT / "docs", ROOT / "tltoolkit" / "stages") if not each.rejected]
    outcomes, changed = build_subjects(claims), 0
    for claim in claims:
        subject = outcomes[claim.subject]
        assert judge(claim, subject).status == "pass", claim.block
        variants = [replace(claim, count={f"{key}.x9": count}) for key, count in claim.count.items()]
        for key in ("expect", "order", "expect_sass", "forbid", "forbid_sass", "expect_llvm", "forbid_llvm"):
            patterns = getattr(claim, key)
            for index, pattern in enumerate(patterns):
                present = {"forbid": "ret", "forbid_sass": "EXIT", "forbid_llvm": "llvm.amdgcn.s.barrier"}
                other = present.get(key, f"{pattern}.x9")
                variants.append(replace(claim, **{key: (*patterns[:index], other, *patterns[index + 1 :])}))
        assert all(judge(each, subject).status == "fail" for each in variants), claim.block
        changed += len(variants)
    assert changed > 50


def test_without_the_fence_pass_the_build_fails_at_its_claim(tmp_path):
    shutil.copytree(ROOT / "tltoolkit", tmp_path / "tltoolkit", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(ROOT / "mre", tmp_path / "mre")
    shutil.copy(ROOT / "mkdocs.yml", tmp_path)
    (tmp_path / "docs").mkdir()
    for module in (tmp_path / "tltoolkit").rglob("*.py"):
        if module.name != "inject_fence_proxy.py":  # the other claims would only cost time
            module.write_text(module.read_text().replace("# ```claim", "# ```toml example"))
    pipeline = tmp_path / "tltoolkit" / "stages" / "pipeline.py"
    pipeline.write_text(pipeline.read_text().replace("        InjectFenceProxy(),\n", ""))

    done = tltoolkit_cli("docs", "build", "--json", cwd=tmp_path)
    (false,) = [each for each in json.loads(done.stdout)["claims"] if each["status"] != "pass"]
    assert done.returncode == 1
    assert false["file"].endswith("inject_fence_proxy.py")
    assert "no fence.proxy.async" in false["assertions"][0]["found"]
    assert not (tmp_path / "site" / "index.html").exists()


def test_a_build_erases_nobodys_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    done = tltoolkit_cli("docs", "build", "--site-dir", tmp_path, cwd=ROOT)
    assert (done.returncode, (tmp_path / "notes.txt").read_text()) == (2, "mine")
