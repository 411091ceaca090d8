"""Which blocks are claims. In these pages, `|` ends a line and `B` is the body of a claim."""

import pytest

from tltoolkit.errors import InputError
from tltoolkit.site.blocks import find_blocks

BODY = 'arch = "sm_89"\nexpect = ["mma"]'


def blocks(tmp_path, text, name="page.md"):
    lines = [line.replace("B", each) for line in text.split("|") for each in BODY.split("\n")[: 1 + ("B" in line)]]
    (tmp_path / name).write_text("\n".join(lines))
    return find_blocks([tmp_path])


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("```claim|B|```", 1),
        ("text|~~~ Claim|B|~~~~|", 2),
        ("``` {.claim}|B|```", 1),
        ("> ```claim|> B|> ```", 1),
        ("- item|  1. ```claim|     B|     ```", 2),
        ("- > ```claim|  > B|  > ```", 1),
        ('!!! note||    === "tab"||        ```claim|        B|        ```', 5),
        ("<details>|```claim|B|```|</details>", 2),
        ("```claim|B|```||```sh|never closed, and hiding nothing", 1),
    ],
)
def test_a_claim_is_found_wherever_it_stands(text, line, tmp_path):
    assert [(each.line, each.last_line, each.text) for each in blocks(tmp_path, text)] == [(line, line + 3, BODY)]


@pytest.mark.parametrize(
    "text",
    [
        "````markdown|```claim|B|```|````",
        "~~~|```claim|B|```|~~~",
        "```python|# ```claim|# B|# ```|```",
        "```toml example|B|```",
        "```python|B|print(arch)|```",
        "```plain|text|```|```ocaml|text|```",
        '```toml|source = "here"|```',
    ],
)
def test_an_example_is_no_claim(text, tmp_path):
    assert blocks(tmp_path, text) == []


@pytest.mark.parametrize("text", ["```cli|tltoolkit check k.ptx|```", "```python|B|```"])
def test_other_languages_are_no_claim(text, tmp_path):
    assert blocks(tmp_path, text) == []


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("```cliam|anything|```", "1: .*opens with ```cliam"),
        ("~~~claims|B|~~~", "1: .*opens with ~~~claims"),
        ("!!! note||    ```clam|    B|    ```", "3: .*opens with"),
        ("```|B|```", "1: .*looks like a claim"),
        ("> ```toml|> B|> ```", "1: .*looks like a claim"),
        ("```claim|B", "1: .*never closed"),
        ("```claim|B|~~~|", "1: .*never closed"),
        ("```claim|B||```python|1|```", "1: .*never closed"),
        ("> ```claim|> B||text", "1: .*never closed"),
        ("- ```claim|  B|- next", "1: .*never closed"),
        ("```python|1||```claim|B|```", "1: .*never closed"),
        ("```python|1||```toml|B|```", "1: .*never closed"),
        ("````python|1||```claim|B|```", "1: .*never closed"),
        ("~~~python|1||```claim|B|```||~~~sh|ls|~~~", "1: .*never closed"),
        ("~~~python|1||```claim|B|```||~~~|ls|~~~", "11: .*never closed"),
        ("```|claim|B|```", "1: .*looks like a claim"),
        ('```cliam title="example"|B|```', "1: .*opens with"),
        ('```claim source = "k.ptx" expect = ["mma"]```', "1: .*on one line"),
        ("``claim|B|``", "2: .*in no block"),
        ("See: ```claim|B|```", "2: .*in no block"),
    ],
)
def test_a_claim_that_would_go_unchecked_is_an_error(text, problem, tmp_path):
    with pytest.raises(InputError, match=f"page.md:{problem}"):
        blocks(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("# %% [markdown]|# ```cliam|# B|# ```", "opens with"),
        ("# %% [markdown]|# ```claim|# B||# %%|x = 1", "never closed"),
        ("# %%|# ```claim|# B|# ```", "not in a Markdown cell"),
        ('# %% [markdown]|"""|```claim|B|```|"""', "not in a Markdown cell"),
    ],
)
def test_so_it_is_in_a_literate_module(text, problem, tmp_path):
    with pytest.raises(InputError, match=problem):
        blocks(tmp_path, text, "stage.py")


def test_links_are_followed_once_and_a_broken_one_is_named(tmp_path):
    (tmp_path / "real").mkdir(), (tmp_path / "docs").mkdir()
    assert len(blocks(tmp_path / "real", "```claim|B|```")) == 1
    (tmp_path / "docs" / "linked").symlink_to(tmp_path / "real")
    (tmp_path / "docs" / "loop").symlink_to(tmp_path / "docs")
    assert len(find_blocks([tmp_path / "docs"])) == 1
    (tmp_path / "docs" / "gone.md").symlink_to("nowhere")
    with pytest.raises(InputError, match=r"cannot read .*gone\.md"):
        find_blocks([tmp_path / "docs"])
