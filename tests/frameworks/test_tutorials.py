"""The pages that run a framework's code show what it really prints."""

import pytest
from tutorials import assert_page_is_true


@pytest.mark.parametrize("page", ["for-triton.md", "emulate.md"])
def test_with_triton(page, triton, tmp_path):
    settings = {"TRITON_CACHE_DIR": str(tmp_path / "cache"), "TRITON_DEFAULT_FP_FUSION": "1"}
    assert_page_is_true(page, tmp_path, **triton, **settings)


def test_with_tilelang(tilelang, tmp_path):
    assert_page_is_true("for-tilelang.md", tmp_path, **tilelang)
