"""Models whose fate on a GPU is known, each with the kinds of finding that `check` owes it.

No GPU is needed to know: PyTorch's fake tensors apply the rules of devices without one, and verdict_test.py holds
each verdict here against them.
"""

from typing import Final

import torch
from torch import nn
from torch.nn import functional  # noqa: F401 (the bodies use it)
from torch.nn.utils import rnn

FAIL = {
    "ones": "x + torch.ones(3)",
    "data": "x * torch.tensor([1.0, 2.0, 3.0])",
    "data_in_a_variable": "sizes = x.size(); x + torch.tensor(sizes)[:1]",
    "as_tensor": "x + torch.as_tensor([1.0])",
    "arange": "x[0] + torch.arange(3)",
    "eye": "x @ torch.eye(3)",
    "window": "x * torch.hann_window(3)",
    "normal": "x + torch.normal(0.0, 1.0, [3])",
    "device_is_none": "x + torch.rand(3, device=None)",
    "only_cast": "x + torch.arange(3).to(torch.float32)",
    "cast_like_the_input": "x + torch.linspace(0, 1, 3).to(x.dtype)",
    "through_arithmetic": "x + (torch.full([3], 2.0) * 2).sin().unsqueeze(0)",
    "joined": "torch.cat([x, torch.zeros(1, 3)])",
    "appended": "rows = [x]; rows.append(torch.zeros(1, 3)); torch.cat(rows)",
    "scalar_stacked": "torch.stack([x.sum(), torch.tensor(1.0)])",
    "scalar_expanded": "x + torch.tensor(1.0).expand(3)",
    "like_a_host_tensor": "x + torch.ones_like(torch.empty(3))",
    "into_a_layer": "self.fc(torch.randn(2, 3))",
    "into_functional": "functional.layer_norm(x, [3], torch.ones(3))",
    "from_a_function": "x + self.mask(3)",
    "in_a_branch": "x + (torch.ones(3) if x.dim() > 1 else x)",
    "a_row": "x + torch.eye(3)[0]",
    "a_row_of_data": "x + torch.tensor([[1.0], [2.0]])[0]",
    "added_to_in_place": "total = torch.zeros(1); total += x.sum(0)[:1]; total",
    "sized_from_a_tuple": "y, n = self.paired(x); y + torch.ones(n)",
    "data_from_a_table": "table = {0: [1.0, 2.0, 3.0]}; x + torch.tensor(table[x.dim() - 2])",
    "as_tensor_of_a_tensor": "x + torch.as_tensor(torch.ones(3))",
    "a_row_of_a_product": "x + torch.outer(torch.arange(3), torch.arange(3))[0]",
    "where_a_host_tensor_is": "x + torch.ones(3, device=torch.empty(1).device)",
    "forked": "x + torch.jit._wait(torch.jit._fork(self.mask, 3))",
    "only_one_is_moved": "a = torch.ones(3); x + a.to(x.device) + a",
}

RUN = {
    "given_a_device": "x + torch.ones(3, device=x.device)",
    "given_that_of_a_weight": "where = self.fc.weight.device; x + torch.arange(3, device=where)",
    "moved": "x + torch.ones(3).to(x.device)",
    "moved_later": "x + (torch.arange(3) * 2).float().to(x.device, x.dtype)",
    "moved_by_keyword": "x + torch.eye(3).to(device=x.device, dtype=x.dtype)[0]",
    "moved_like": "x + torch.ones(3).to(x) + torch.ones(3).type_as(x)",
    "moved_by_the_caller": "x + self.mask(3).to(x.device)",
    "moved_after_functional": "functional.relu(x) + functional.relu(torch.randn(3)).to(x.device)",
    "scalars": "n = x.size(0); x * torch.tensor(2.0) + torch.zeros(()) + torch.tensor(n) / torch.full([], 2.0).sqrt()",
    "one_element": "x * torch.linspace(0, 1, 5).cumprod(0)[2] + torch.tensor([1.0, 2.0])[1]",
    "as_lengths": "n = torch.full([1], 2); functional.ctc_loss(x[:, None], x[:1, :2].long(), n, n)",
    "reduced": "x + torch.rand(3).sum()",
    "as_a_number": "x + float(torch.rand(1)) + torch.rand(1).item()",
    "as_a_condition": "x + 1 if bool(torch.rand(1) < 2) else x",
    "as_indices": "x[torch.randperm(2)]",
    "copied": "x.clone().copy_(torch.ones(3))",
    "as_a_shape": "x[0].expand_as(torch.empty(2, 3))",
    "like_the_input": "x + torch.ones_like(x) + x.new_zeros(3) + torch.as_tensor(x) + torch.normal(x, 1.0)",
    "loop": "for i in range(2): x = x + i\n    x",
}


class Base(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 3)

    def mask(self, n: int):
        return torch.ones(n)

    def paired(self, x):
        return x, 3


def source_of(name, body):
    """A module whose forward is `body`, and returns its last expression."""
    *before, last = body.replace("; ", "\n    ").split("\n    ")
    return "\n        ".join([f"class {name}(Base):\n    def forward(self, x):", *before, f"return {last}\n"])


class Inner(nn.Module):
    def __init__(self):
        super().__init__()
        self.where = "cuda:0"

    def forward(self, x, default: str = "cuda:0"):
        return x.to(default)


def send(x, where: str):
    return x.to(torch.device(where))


class Strings(nn.Module):
    """Passes strings as devices in each way, and has one that is none."""

    final: Final[str]

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([Inner()])
        self.where = self.label = self.final = "cuda:0"
        self.listed, self.paired, self.by_name = ["cuda:0"], ("cuda:0", 1), {"cuda:0": "cuda:0"}

    def forward(self, x):
        where = self.where if x.dim() > 1 else "cuda:0"
        x = x + torch.ones(3, device=where).to(self.final)
        for layer in self.layers:
            x = layer(send(x, layer.where))
        return x.to(self.listed[0]).to(self.paired[0]).to(self.by_name["cuda:0"]), self.label


class SharedString(nn.Module):
    def __init__(self):
        super().__init__()
        self.where = "cuda:0"

    def forward(self, x):
        return x.to(self.where) + (1 if self.where == "cuda:0" else 2)


class Packs(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRU(3, 2)

    def forward(self, x, lengths):
        start = torch.zeros(1, x.shape[1], 2, device=x.device)
        packed = rnn.pack_padded_sequence(x, lengths.to("cpu"), enforce_sorted=False)
        return rnn.pad_packed_sequence(self.cell(packed, start)[0])[0]


class Splits(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("points", torch.tensor([1]))

    def forward(self, x):
        return torch.tensor_split(x, self.points)[0]


class SplitsByInput(nn.Module):
    def forward(self, x):
        return torch.tensor_split(x, (x > 0).sum(1))[0]
