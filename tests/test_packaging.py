import json
import os
import sysconfig
import tomllib

import pytest
from support import ROOT, python

import tltoolkit
from tltoolkit.tir.compat import versions


def test_the_wheel_runs_outside_the_checkout(tmp_path):
    """It is built without its core, which takes a minute. The installed one serves, if the wheel has its sources."""
    build = f"from scikit_build_core import build; build.build_wheel({str(tmp_path)!r}, {{'wheel.cmake': 'false'}})"
    built = python("-c", build, cwd=ROOT)
    assert built.returncode == 0, built.stderr
    site = tmp_path / "site"
    assert python("-m", "zipfile", "--extract", *tmp_path.glob("*.whl"), site).returncode == 0
    assert (site / "tltoolkit" / "py.typed").exists()

    # With -S no editable install can stand in for the wheel.
    options = {
        "cwd": tmp_path,
        "env": os.environ | {"PYTHONPATH": f"{site}:{sysconfig.get_path('platlib')}", "PATH": ""},
    }
    assert python("-S", "-c", "import tltoolkit; print(tltoolkit.__file__)", **options).stdout.startswith(str(site))
    done = python("-S", "-m", "tltoolkit.mre", "--arch", "sm_89", "--shape", "16", "--no-cache", "--json", **options)
    assert [each["status"] for each in json.loads(done.stdout)["results"]] == ["pass", "pass"]
    assert (tmp_path / "evidence" / "index.html").exists()


def test_every_public_name_resolves():
    assert all(callable(getattr(tltoolkit, name)) for name in tltoolkit.__all__)


def test_the_version_guard_names_the_pinned_pair():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert f"apache-tvm=={versions.TESTED['tvm']}" in dependencies
    assert f"apache-tvm-ffi=={versions.TESTED['tvm_ffi']}" in dependencies


def test_a_wrong_tvm_ffi_is_refused_with_the_remedy(monkeypatch):
    monkeypatch.setattr(versions, "tool_version", {"tvm": versions.TESTED["tvm"], "tvm_ffi": "0.1.16"}.get)
    with pytest.raises(tltoolkit.InputError, match=r"apache-tvm-ffi 0\.1\.16.*pip install"):
        versions.require_tested_tvm()
