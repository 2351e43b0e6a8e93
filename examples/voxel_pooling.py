"""Pools a point cloud into voxels: a centroid and the strongest features for each."""

import torch

import flaggems_cpp

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
points = torch.randn(100_000, 3, device=device)
features = torch.rand(len(points), 8, device=device)
size = 0.25

voxels, inverse, order, offsets = flaggems_cpp.group_by((points / size).floor().int())
centroids = torch.segment_reduce(points[order], "mean", offsets=offsets)
pooled = torch.segment_reduce(features[order], "max", offsets=offsets)

assert ((centroids / size - voxels - 0.5).abs() < 0.501).all(), "a centroid lies in its voxel"
assert (pooled[inverse] >= features).all()
print(f"{len(points)} points -> {len(voxels)} voxels of up to {int(offsets.diff().max())} points")
