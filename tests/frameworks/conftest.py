import os
from pathlib import Path

import pytest
from support import ROOT


def environment(name):
    """`.ci/run` runs these tests in a step of their own, so that the README's command stays short."""
    if not os.environ.get("TLTOOLKIT_TEST_FRAMEWORKS"):
        pytest.skip(f"needs an environment with {name}: run .ci/frameworks, and set TLTOOLKIT_TEST_FRAMEWORKS=1")
    return ROOT / f".venv-{name}"


@pytest.fixture(scope="session")
def triton():
    return {"python": environment("triton") / "bin" / "python"}


@pytest.fixture(scope="session")
def tilelang():
    """With nvcc from its wheel, also where the machine has a toolkit."""
    home = environment("tilelang")
    return {"python": home / "bin" / "python", "CUDA_HOME": str(next(home.glob("lib/*/site-packages/nvidia/cu13")))}


@pytest.fixture(scope="session")
def programs():
    return Path(__file__).with_name("programs")
