"""The ten best candidates of each query, and the mean reciprocal rank of the relevant ones."""

import torch

import flaggems_cpp

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
query = torch.randint(300, (30_000,), device=device)
relevant = torch.rand(len(query), device=device) < 0.05
score = torch.randn(len(query), device=device) + 2 * relevant

queries = flaggems_cpp.group_by(query)
best_scores, best = queries.topk(score, 10)

ranks = queries.sort_by(score, descending=True).ranks
reciprocal = queries.reduce(relevant / (ranks + 1), "amax")

assert torch.equal(best_scores[0], score[query == 0].topk(10).values)
assert torch.equal(ranks[best[:, 3]], torch.full_like(queries.values, 3))
print(f"{queries.num_groups} queries -> a mean reciprocal rank of {reciprocal.mean():.2f}")
