"""One layer of attention over a graph's edges, whose result and gradients repeat bit for bit."""

import torch
from torch import Tensor

from flaggems_cpp import GroupBy

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
nodes, heads, width = 1000, 4, 8
source, target = torch.randint(nodes, (2, 20_000), device=device)
features = torch.randn(nodes, heads, width, device=device, requires_grad=True)

# A fixed graph is grouped once.
leaving, entering = GroupBy.from_ids(source, nodes), GroupBy.from_ids(target, nodes)


def attend() -> tuple[Tensor, Tensor]:
    messages = leaving.broadcast(features)
    logits = (entering.broadcast(features) * messages).sum(-1) / width**0.5
    result = entering.reduce(entering.softmax(logits)[..., None] * messages, "sum")
    return result, torch.autograd.grad(result.square().sum(), features)[0]


result, gradient = attend()
assert all(map(torch.equal, attend(), (result, gradient)))
neighbours = features[source[target == 0]]
weights = ((features[0] * neighbours).sum(-1) / width**0.5).softmax(0)
torch.testing.assert_close(result[0], (weights[..., None] * neighbours).sum(0))
print(f"{len(source)} edges -> {len(result)} nodes")
