"""What a test suite expects of a GPU. All of this also holds on a real one."""

import copy
import io
import pickle
import threading

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


@pytest.fixture
def x():
    return torch.randn(4, 4, device="cuda")


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x.T[0] + torch.tensor(1.0),
        lambda x: x[torch.tensor([0])].max(0).indices,
        lambda x: torch.cat([x, x]).to(torch.float8_e4m3fn),
        lambda x: torch.tensor([1, 2], device=0),
        lambda x: torch.from_numpy(np.ones(3)).to(x),
        lambda x: torch.ones(3).type(x.type()),
        lambda x: torch.empty(0, device=torch.device(0)),
        lambda x: torch.cuda.FloatTensor([1]),
        lambda x: torch.from_dlpack(x[1:]),
        lambda x: x.new_tensor([1]),
        lambda x: x.T.contiguous().T.reshape(-1).half(),
        lambda x: x.to_sparse(),
        lambda x: pickle.loads(pickle.dumps(x)),
        lambda x: torch.func.vmap(torch.func.grad(torch.sin))(x[0]),
        lambda x: torch.mm(x.half(), x.half(), out_dtype=torch.float32),
        copy.deepcopy,
    ],
)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_result_is_on_the_card(make, mode, x):
    with mode():
        result = make(x)
    assert (result.is_cuda, result.device) == (True, torch.device("cuda:0"))
    assert not result.cpu().is_cuda


def test_the_sides_are_apart(x):
    array = np.ones(3)
    for each in (torch.as_tensor(array, device="cuda"), torch.from_numpy(array).cuda()):
        each += 1
    assert array.sum() == 3
    assert x.to("cuda") is x
    assert x.data_ptr() % 256 == 0
    assert not torch.zeros_like(x, device="cpu").is_cuda
    with pytest.raises(RuntimeError, match="same device"):
        x + x.cpu()
    with pytest.raises(TypeError, match="to numpy"):
        x.numpy()


def test_scalars_of_the_other_side(x):
    count, scale = torch.tensor(4, device="cuda"), torch.tensor(2.0, requires_grad=True)
    assert not any(each.is_cuda for each in (torch.arange(count), torch.zeros(count), torch.ones(4).view(count)))
    (scale * x).sum().backward()
    assert not scale.grad.is_cuda
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(5)[count[None]]


def test_exporting():
    exported = torch.export.export(nn.Linear(2, 2), (torch.ones(1, 2),))
    assert "linear" in str(exported.graph)


def test_saving(x):
    torch.save(x, file := io.BytesIO())
    assert torch.equal(torch.load(io.BytesIO(file.getvalue())), x)
    assert not torch.load(io.BytesIO(file.getvalue()), map_location="cpu").is_cuda


def test_training():
    layers = nn.Embedding(9, 8), nn.TransformerEncoderLayer(8, 2, 16), nn.BatchNorm1d(3), nn.LSTM(8, 2)
    model = nn.Sequential(*layers).cuda()
    before, optimiser, scaler = model[0].weight.clone(), torch.optim.AdamW(model.parameters()), torch.amp.GradScaler()
    scaler.scale(model(torch.zeros(2, 3, dtype=torch.long, device="cuda"))[0].sum()).backward()
    scaler.step(optimiser)
    assert all(each.grad.is_cuda for each in model.parameters())
    assert not torch.equal(before, model[0].weight)


@pytest.mark.parametrize("is_reentrant", [True, False])
def test_a_checkpoint_draws_the_same_numbers_again(is_reentrant):
    ones = torch.ones(64, device="cuda", requires_grad=True)
    kept = checkpoint(
        lambda x: functional.dropout(x + torch.zeros(64, device="cuda")), ones, use_reentrant=is_reentrant
    )
    kept.sum().backward()
    assert torch.equal(ones.grad, kept.detach())


def test_autocast(x):
    with torch.autocast("cuda", torch.bfloat16):
        narrow = x @ x
        types = [each.dtype for each in (narrow, narrow.relu(), narrow.softmax(0), x.cpu() @ x.cpu())]
    assert types == [torch.bfloat16, torch.bfloat16, torch.float32, torch.float32]


def test_halves_are_summed_in_f32():
    rows, gradient = torch.randn(2, 2000, 64, device="cuda").half()
    weights = [torch.ones(64, device="cuda", dtype=each, requires_grad=True) for each in (torch.half, torch.float)]
    for each in weights:
        functional.layer_norm(rows.to(each.dtype), (64,), each).backward(gradient.to(each.dtype))
    torch.testing.assert_close(weights[0].grad, weights[1].grad.half())


@pytest.mark.parametrize(
    "norm", [nn.LayerNorm(4), nn.GroupNorm(2, 4), nn.BatchNorm1d(4), nn.InstanceNorm1d(4, affine=True)]
)
def test_the_gradient_of_a_bias_over_many_rows(norm):
    torch.manual_seed(0)
    given, gradient = torch.randn(2, 16384, 4, 4, device="cuda")
    norm.cuda()(given).backward(gradient)
    exact = gradient.double().sum((0, 1) if isinstance(norm, nn.LayerNorm) else (0, 2))
    torch.testing.assert_close(norm.bias.grad, exact.float(), rtol=0, atol=5e-4)  # an H100 is off by up to 3.5e-4


def test_numbers_of_the_host_round_as_in_cudas_kernels():
    wide = torch.randn(4096, device="cuda")
    assert torch.equal(wide / 448, wide * (1 / 448))
    assert torch.equal(wide.half() + 0.1, (wide.half().float() + 0.1).half())


@pytest.mark.parametrize(("shape", "axis"), [((), 0), ((5,), -1), ((3, 4), 0), ((40, 32000), 1)])
def test_softmax_and_its_gradient(shape, axis):
    given = torch.randn(shape, device="cuda", requires_grad=True)
    results = [given.to(each).log_softmax(axis) for each in (torch.float, torch.double)]
    gradients = [torch.autograd.grad(each.exp().square().sum(), given)[0] for each in results]
    torch.testing.assert_close((results[0], gradients[0]), (results[1].float(), gradients[1]))


def test_generators():
    torch.manual_seed(0)
    on_card, on_host = torch.rand(3, device="cuda"), torch.rand(3)
    torch.manual_seed(0)
    assert torch.equal(torch.rand(3), on_host)
    assert torch.equal(torch.rand(3, device="cuda"), on_card)
    own = [torch.rand(3, device="cuda", generator=torch.Generator("cuda").manual_seed(1)) for _ in range(2)]
    assert torch.equal(*own)


def test_a_default_device_and_threads():
    with torch.device("cuda"):
        assert nn.Linear(2, 2).weight.is_cuda
        assert not torch.ones(2, device="cpu").is_cuda
    found = []
    thread = threading.Thread(target=lambda: found.append(torch.ones(2, device="cuda").is_cuda))
    thread.start()
    thread.join()
    assert found == [True]


def test_streams_events_and_pinned_memory():
    start, end, stream = torch.cuda.Event(enable_timing=True), torch.Event(enable_timing=True), torch.cuda.Stream()
    with torch.cuda.stream(stream), torch.cuda.device(0):
        start.record()
        pinned = torch.ones(3).pin_memory()
        assert (pinned.is_pinned(), pinned.is_cuda, pinned.cuda(non_blocking=True).is_cuda) == (True, False, True)
        assert torch.cuda.current_stream() == stream
        end.record()
    torch.accelerator.synchronize()
    assert end.query()


def test_an_operator_written_in_python(x):
    @torch.library.custom_op("suite::shift", mutates_args=(), device_types="cuda")
    def shift(given: torch.Tensor) -> torch.Tensor:
        return given + torch.ones(4, device="cuda")

    shift.register_autograd(lambda _, gradient: gradient * torch.ones(4, device="cuda"))
    shift(x.requires_grad_()).sum().backward()
    assert x.grad.is_cuda


def test_a_model_can_be_exported():
    model, given = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.GELU()), torch.ones(2, 4)
    assert torch.equal(torch.export.export(model, (given,)).module()(given), model(given))
