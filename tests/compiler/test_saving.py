import json

import numpy as np
import pytest
from host_functions import built
from support import python
from tvm.script import tirx as T

import tltoolkit
from tltoolkit.files import sha256


@pytest.fixture
def folder(tmp_path):
    built("branches").save(tmp_path / "new" / "kernel")
    return tmp_path / "new" / "kernel"


def test_it_comes_back_the_same(folder):
    loaded = tltoolkit.load(str(folder))
    assert (loaded, loaded._programs) == (built("branches"), built("branches")._programs)


def test_it_runs_without_tvm_and_the_compilers(folder):
    program = f"""
import sys
sys.modules.update(tvm=None, tvm_ffi=None, nvidia=None)
import numpy as np, tltoolkit, tltoolkit.toolchain.wheels as wheels
wheels.find_in_wheel = None
import tltoolkit.compiler.host_calling
x = np.ones((5, 32), "int32")
print(tltoolkit.load({str(folder)!r}).simulate(x, 2, 0 * x).buffers[2].sum())
"""
    done = python("-c", program)
    assert done.stdout == "480\n", done.stderr


def test_host_code_with_an_infinity(tmp_path):
    @T.prim_func
    def main(limit: T.float32, y: T.Buffer((32,), "float32")):
        if limit < T.float32("inf"):
            with T.attr({"tirx.device_entry": True}):
                _block = T.cta_id([1])
                lane = T.thread_id([32])
                y[lane] = limit

    tltoolkit.build(main, "sm_89").save(tmp_path)
    runs = [tltoolkit.load(tmp_path).simulate(limit, np.zeros(32, "float32")) for limit in (2, np.inf)]
    assert [each.buffers[1][0] for each in runs] == [2, 0]


def test_saving_again_replaces_only_the_kernel(folder):
    (folder / "notes.txt").write_text("mine")
    (folder / "module.ptx").unlink()
    built("mirror").save(folder)
    assert (tltoolkit.load(folder), (folder / "notes.txt").read_text()) == (built("mirror"), "mine")


@pytest.mark.parametrize("name", ["module.json", "module.cu"])
def test_a_users_file_is_not_replaced(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(tltoolkit.InputError, match=f"{name} is not part of a saved kernel"):
        built("mirror").save(tmp_path)
    with pytest.raises(tltoolkit.InputError, match="it is not a folder"):
        built("mirror").save(tmp_path / name)
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {name: "{}"}


def edit_manifest(folder, **changes):
    path = folder / "module.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def rehash_nonsense(folder):
    (folder / "module.host.json").write_text("[]")
    edit_manifest(folder, hashes={each.name: sha256(each.read_bytes()) for each in folder.iterdir()})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: folder.rename(folder.with_name("moved")), "is not a folder"),
        (lambda folder: (folder / "module.json").unlink(), "holds no module.json"),
        (lambda folder: (folder / "module.json").write_bytes(b"{\xff"), "module.json is damaged"),
        (lambda folder: (folder / "module.cubin").unlink(), "cannot read .*module.cubin"),
        (lambda folder: (folder / "module.host.json").write_text("{}"), "module.host.json has changed"),
        (lambda folder: edit_manifest(folder, format="other"), "was not written by kernel.save"),
        (lambda folder: edit_manifest(folder, schema=2), "schema 2.*upgrade tltoolkit"),
        (lambda folder: edit_manifest(folder, hashes=None), "module.json is damaged"),
        (rehash_nonsense, "is damaged"),
    ],
)
def test_a_folder_that_cannot_be_loaded(folder, damage, message):
    damage(folder)
    with pytest.raises(tltoolkit.InputError, match=message):
        tltoolkit.load(folder)
