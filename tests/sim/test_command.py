import ml_dtypes
import numpy as np
import pytest
from support import CORPUS, imported_modules, ptx_kernel, run_command, run_json

VALUES = (np.arange(16384) * 7 % 13 - 6).astype(np.float32)
FENCED = CORPUS / "upstream-bugs" / "fence_tma_store.ok.ptx"


@pytest.fixture
def launch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("in é.npy", VALUES)
    np.save("arg1.npy", VALUES * 0)
    return "--grid", "1", "--block", "128", "--arg", "in é.npy", "--arg", "arg1.npy"


def test_buffers_are_saved_and_inputs_left_alone(launch):
    code, _, _ = run_command("sim", CORPUS / "hazards" / "slow_parity.ok.ptx", *launch, "--save", "out")
    expected = np.load(CORPUS / "hazards" / "slow_parity.expected.npy")
    assert code == 0
    np.testing.assert_array_equal(np.load("out/arg1.npy")[: len(expected)], expected)
    assert not np.load("arg1.npy").any()


def test_a_finding_has_the_keys_of_the_contract(launch):
    file = CORPUS / "hazards" / "tile_loop_overwrite.bad.ptx"
    code, data = run_json("sim", file, *launch)
    (finding,) = data["findings"]
    assert (code, finding["rule"], finding["severity"], finding["kernel"]) == (1, "shared-race", "error", "k")
    assert (finding["file"], finding["line"], len(finding["instructions"])) == (str(file), 50, 2)
    assert "thread 50" in finding["message"] and "tile+200" in finding["message"]


def test_tensor_maps(launch):
    left, right = (np.random.default_rng(0).integers(-2, 3, shape).astype("f2") for shape in ((128, 256), (256, 128)))
    maps = []
    for name, array in {"l": left, "p": np.zeros((128, 128), "f2"), "r": right}.items():
        np.save(name, array)
        maps += ["--arg", f"tensormap:{name}.npy,box=64x64,swizzle=128"]
    code, _, _ = run_command("sim", FENCED, "--grid", "2,2", "--block", "256", "--shared", 32768, *maps, "--save", "o")
    assert code == 0
    np.testing.assert_array_equal(np.load("o/arg1.npy"), left @ right)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--arg", "i32:1"], "takes 2 arguments"),
        (["--arg", "i8:300"], "not a number that i8 can hold"),
        (["--arg", "missing.npy"], "cannot read missing.npy"),
        (["--arg", __file__], "not a .npy file"),
        (["--arg", "tensormap:arg1.npy"], "needs box="),
        (["--block", "2048"], "limit of 1024"),
        (["--grid", "0"], "positive integers"),
        (["--grid", "many"], "is not a grid"),
        (["--cluster", "2"], "whole number of clusters"),
        (["--shared", "999999"], "dynamic shared memory must be"),
        (["--kernel", "other"], "name one of k"),
        (["--save", "."], "would overwrite the input"),
    ],
)
def test_bad_input_names_its_cause(launch, options, cause):
    code, _, error = run_command("sim", CORPUS / "hazards" / "slow_parity.ok.ptx", *launch, *options)
    assert (code, error.count("\n")) == (2, 1)
    assert cause in error


def test_an_unsupported_instruction_exits_3_and_is_named(tmp_path):
    (tmp_path / "k.ptx").write_text(ptx_kernel("tcgen05.fence::before_thread_sync;"))
    code, _, error = run_command("sim", tmp_path / "k.ptx", "--grid", "1", "--block", "32")
    assert code == 3
    assert "line 5: cannot run tcgen05.fence::before_thread_sync" in error


def test_a_result_folder_runs_without_tvm_and_fails_once_it_is_edited(small_folder):
    code, modules = imported_modules("sim", small_folder.parent)
    assert code == 0 and "tvm" not in modules
    file = small_folder / "kernel.ptx"
    file.write_text(file.read_text().replace("m8n8.x4", "m8n8.x4.trans", 1))
    code, data = run_json("sim", small_folder)
    assert code == 1
    assert "elements are wrong" in data["results"][0]["reason"]


@pytest.mark.parametrize("option", ["--arg", "--save"])
def test_a_name_that_is_too_long_is_refused(option, tmp_path):
    np.save(tmp_path / "a.npy", np.zeros(16384, np.float32))
    launch = ["--grid", "1", "--block", "128", *["--arg", tmp_path / "a.npy"] * 2]
    code, _, error = run_command("sim", CORPUS / "hazards" / "tile_loop_overwrite.ok.ptx", *launch, option, "x" * 5000)
    assert (code, error.count("\n")) == (2, 1)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e5m2, ml_dtypes.float8_e4m3fn, ml_dtypes.bfloat16])
def test_the_types_of_ml_dtypes_come_through_as_numpy_saved_them(dtype, order, tmp_path):
    values = np.asarray(VALUES[:96].reshape(3, 32), dtype, order)
    np.save(tmp_path / "a.npy", values)
    (tmp_path / "k.ptx").write_text(ptx_kernel("ret;").replace("k()", "k(.param .u64 a)"))
    launch = ["--grid", 1, "--block", 1, "--arg", tmp_path / "a.npy", "--save", tmp_path]
    assert run_command("sim", tmp_path / "k.ptx", *launch)[0] == 0
    assert np.array_equal(np.load(tmp_path / "arg0.npy").view(dtype), values)
