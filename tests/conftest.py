import pytest
from support import tltoolkit_cli


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests share one cache, which is not the user's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TLTOOLKIT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def small_folder(tmp_path):
    """A result folder of this test's own."""
    done = tltoolkit_cli("mre", "--arch", "sm_89", "--path", "mma", "--shape", "16", "--out", tmp_path / "evidence")
    assert done.returncode == 0, done.stderr
    return tmp_path / "evidence" / "sm_89-mma-f16-f32-f32-row.col-16x16x16"
