"""Clusters near-duplicate documents: those whose MinHash signatures agree on a whole band."""

import torch

import flaggems_cpp

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
originals, copies, words, bands, rows = 500, 4, 100, 16, 4
PRIME = 2**31 - 1

# Each document is a set of word numbers: a copy of an original with two words replaced.
source = torch.randperm(originals * copies, device=device) % originals
documents = torch.randint(PRIME, (originals, words), device=device)[source]
edited = torch.randint(words, (len(documents), 2), device=device)
documents.scatter_(1, edited, torch.randint_like(edited, PRIME))

scale, shift = torch.randint(1, PRIME, (2, bands * rows), device=device)
signatures = ((documents[:, :, None] * scale + shift) % PRIME).amin(1)

# Within a band, pair each document with the first that has the same rows.
pairs = []
for band in signatures.split(rows, dim=1):
    _, first, inverse, _ = flaggems_cpp.unique_all(band, dim=0, sorted=False)
    pairs.append(torch.stack([torch.arange(len(band), device=device), first[inverse]]))
clusters = flaggems_cpp.merge_groups(torch.cat(pairs, 1), len(documents))

assert torch.equal(clusters, flaggems_cpp.unique_all(source, sorted=False).inverse_indices)
print(f"{len(documents)} documents -> {int(clusters.max()) + 1} clusters")
