import json
import os

import pytest
from support import tltoolkit_cli

NO_GPU = os.environ | {"CUDA_VISIBLE_DEVICES": ""}


@pytest.mark.parametrize("command", ["run", "bench"])
def test_without_a_gpu_nothing_is_decided_or_recorded(command, small_folder):
    done = tltoolkit_cli(command, small_folder.parent, "--json", env=NO_GPU)
    assert (done.returncode, done.stderr.count("\n")) == (3, 1)
    assert "GPU" in json.loads(done.stdout)["error"]
    assert not (small_folder / "gpu").exists()


def test_an_edited_kernel_is_not_run(small_folder):
    with (small_folder / "kernel.ptx").open("a") as file:
        file.write("// edited")
    done = tltoolkit_cli("run", small_folder)
    assert done.returncode == 2
    assert "kernel.ptx has changed" in done.stderr


@pytest.mark.parametrize(("name", "words"), [("missing", "not a folder"), (".", "holds no evidence.json")])
def test_something_that_is_no_result_folder(name, words, tmp_path):
    done = tltoolkit_cli("run", tmp_path / name)
    assert done.returncode == 2
    assert words in done.stderr
