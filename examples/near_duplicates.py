"""Clusters documents of any lengths: exact copies first, then those whose MinHash signatures agree
on a whole band."""

import torch

import flaggems_cpp
from flaggems_cpp import GroupBy

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
originals, copies, bands, rows = 500, 4, 16, 4
PRIME = 2**31 - 1

# Each document is a copy of an original, in which one word in a hundred is replaced.
texts = [torch.randint(PRIME, (int(length),)) for length in torch.randint(60, 200, (originals,))]
source = torch.randperm(originals * copies) % originals
edited = [torch.where(torch.rand(len(texts[k])) < 0.01, i, texts[k]) for i, k in enumerate(source)]
documents = torch.nested.nested_tensor(edited, layout=torch.jagged, device=device)

distinct, which = flaggems_cpp.unique(documents, sorted=False, return_inverse=True, dim=0)
words, count = distinct.values(), distinct.size(0)

scale, shift = torch.randint(1, PRIME, (2, bands * rows), device=device)
by_document = GroupBy.from_offsets(distinct.offsets(), len(words))
signatures = by_document.reduce((words[:, None] * scale + shift) % PRIME, "amin")

# Within a band, pair each document with the first that has the same rows.
every = torch.arange(count, device=device)
pairs = [torch.stack([every, flaggems_cpp.index_of(b, b)]) for b in signatures.split(rows, dim=1)]
clusters = flaggems_cpp.merge_groups(torch.cat(pairs, 1), count)[which]

assert torch.equal(clusters.cpu(), flaggems_cpp.unique_all(source, sorted=False).inverse_indices)
print(f"{len(source)} documents -> {count} distinct -> {int(clusters.max()) + 1} clusters")
