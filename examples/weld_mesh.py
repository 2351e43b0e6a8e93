"""Welds a triangle soup, in which every triangle has its own corners, into an indexed mesh."""

import math

import torch

import flaggems_cpp

device = "cuda" if torch.cuda.is_available() else "cpu"

# A torus as an STL file would hold it: three corners per triangle, and no indices.
rings, sides = 96, 48
u = torch.arange(rings, device=device)[:, None] * (2 * math.pi / rings)
v = torch.arange(sides, device=device) * (2 * math.pi / sides)
radius = 2 + v.cos()
a = torch.stack([radius * u.cos(), radius * u.sin(), v.sin().expand(rings, sides)], -1)
b, c, d = a.roll(1, 0), a.roll((1, 1), (0, 1)), a.roll(1, 1)
soup = torch.stack([a, b, c, a, c, d], 2).reshape(-1, 3, 3)

# First-appearance order keeps the vertices of neighbouring triangles close in memory.
vertices, _, corners, _ = flaggems_cpp.unique_all(soup.reshape(-1, 3), dim=0, sorted=False)
faces = corners.view(-1, 3)
sides_of_faces = faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2).sort(1).values
edges, uses = flaggems_cpp.unique(sides_of_faces, dim=0, return_counts=True)

assert torch.equal(vertices[faces], soup)
assert (uses == 2).all(), "every edge of a closed surface joins two faces"
assert len(vertices) - len(edges) + len(faces) == 0, "the Euler characteristic of a torus"
print(
    f"{3 * len(soup)} corners -> {len(vertices)} vertices, {len(edges)} edges, {len(faces)} faces"
)
