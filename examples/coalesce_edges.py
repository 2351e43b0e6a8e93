"""Merges the repeated edges of a graph: their weights add up, or the last attribute stays."""

import torch

import flaggems_cpp

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
nodes = 500
edge_index = torch.randint(nodes, (2, 200_000), device=device)
weights = torch.rand(edge_index.size(1), 4, device=device)
timestamps = torch.arange(edge_index.size(1), device=device)

edges = flaggems_cpp.group_by(edge_index, dim=1)
summed = edges.reduce(weights, "sum")
latest = edges.reduce(timestamps, "last")

sparse = torch.sparse_coo_tensor(edge_index, weights, (nodes, nodes, 4), check_invariants=True)
assert torch.equal(edges.values, sparse.coalesce().indices())
torch.testing.assert_close(summed, sparse.coalesce().values())
assert torch.equal(edge_index[:, latest], edges.values)
assert (latest[edges.inverse_indices] >= timestamps).all(), "no copy of an edge comes later"
print(f"{edge_index.size(1)} edges -> {edges.values.size(1)} distinct ones")
