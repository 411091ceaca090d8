"""The worked examples of the commands' pages show what the commands really print."""

import pytest
from support import ROOT
from tutorials import assert_page_is_true, follow


@pytest.mark.parametrize("page", ["inspect.md", "check.md", "findings.md"])
def test_a_page_shows_the_real_output(page, tmp_path):
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    assert_page_is_true(page, tmp_path)


def test_other_output_is_noticed(tmp_path):
    page = """
```text title="list"
one
```
```diff title="list"
 one
+two
```
```console
$ cat list
one
two
$ cat list
one
$ cat list; false
one
three
$ echo $?
1
```
"""
    assert [step.is_as_shown for step in follow(page, tmp_path)] == [True, False, False, True]
