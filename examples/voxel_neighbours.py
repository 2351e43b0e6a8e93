"""The 27-neighbour map of a sparse voxel grid, as a sparse convolution needs it."""

import torch

import flaggems_cpp

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
side = 48
directions = torch.nn.functional.normalize(torch.randn(50_000, 3, device=device))
index = flaggems_cpp.Index((directions * (side / 2 - 2) + side / 2).int())
voxels = index.values

steps = torch.arange(-1, 2, dtype=torch.int32, device=device)
offsets = torch.cartesian_prod(steps, steps, steps)
wanted = voxels[:, None] + offsets
neighbours = index.find(wanted)  # (voxels, 27), and -1 where the grid is empty.

# A dense grid gives the same map.
grid = torch.full((side, side, side), -1, device=device)
grid[voxels.unbind(-1)] = torch.arange(len(voxels), device=device)
assert torch.equal(neighbours, grid[wanted.unbind(-1)])
print(f"{len(voxels)} voxels -> {int((neighbours >= 0).sum())} pairs of neighbours")
