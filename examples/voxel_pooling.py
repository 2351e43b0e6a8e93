"""Pools a point cloud into voxels: a centroid and the strongest features for each."""

import torch

import flaggems_cpp

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
points = torch.randn(100_000, 3, device=device)
features = torch.rand(len(points), 8, device=device)
size = 0.25

voxels = flaggems_cpp.group_by((points / size).floor().int())
centroids = voxels.reduce(points, "mean")
pooled = voxels.reduce(features, "amax")

offsets = centroids / size - voxels.values
assert ((offsets - 0.5).abs() < 0.501).all(), "a centroid lies in its voxel"
assert (pooled[voxels.inverse_indices] >= features).all()
print(f"{len(points)} points -> {len(pooled)} voxels of up to {int(voxels.counts.max())} points")
