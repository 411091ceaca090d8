import os
import shutil

import pytest
from support import tltoolkit_cli

from tltoolkit.tir.compat.parsing_speed import speed_up_tvmscript

speed_up_tvmscript()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """All tests and workers share one cache, which is not the user's. CI hands on the one that its build filled."""
    base = tmp_path_factory.getbasetemp()
    own = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "shared-cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TLTOOLKIT_CACHE_DIR", os.environ.get("TLTOOLKIT_TEST_CACHE") or str(own))
        yield


@pytest.fixture
def small_folder(tmp_path):
    """A result folder of this test's own."""
    done = tltoolkit_cli("mre", "--arch", "sm_89", "--path", "mma", "--shape", "16", "--out", tmp_path / "evidence")
    assert done.returncode == 0, done.stderr
    return tmp_path / "evidence" / "sm_89-mma-f16-f32-f32-row.col-16x16x16"


@pytest.fixture(scope="module")
def browser():
    """Chromium. It does not outlive a module, because Playwright keeps an event loop running in this thread."""
    from playwright.sync_api import sync_playwright

    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-background-networking"])
