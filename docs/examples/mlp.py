"""A Relax model as `export_tvm` gives it: two linear layers and a softmax, for any number of tokens."""

from tvm.relax.frontend import nn


class Classifier(nn.Module):
    def __init__(self):
        self.up, self.down = nn.Linear(256, 1024, dtype="float16"), nn.Linear(1024, 64, dtype="float16")

    def forward(self, x: nn.Tensor):
        return nn.op.softmax(self.down(nn.op.silu(self.up(x))))


mod, weights = Classifier().export_tvm({"forward": {"x": nn.spec.Tensor(["tokens", 256], "float16")}})
