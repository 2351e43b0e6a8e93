"""Keeps an embedding for each id of an endless stream, in a table of fixed size."""

import torch

import flaggems_cpp

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
steps, batch, patience = 200, 500, 10

# The index hands out freed ids first, so they can be the rows of the table.
vocabulary = flaggems_cpp.Index(torch.empty(0, dtype=torch.int64, device=device))
table = torch.zeros((patience + 1) * batch, 16, device=device)
last_seen = torch.zeros(len(table), dtype=torch.int64, device=device)

arrivals = 0
for step in range(steps):
    users = torch.randint(2000, (batch,), device=device) + 100 * step
    rows, new = vocabulary.add(users, return_new=True)
    table[rows[new]] = users[new, None].float()  # In the place of a fresh embedding.
    last_seen[rows] = step
    arrivals += len(rows[new].unique())

    used = vocabulary.ids
    vocabulary.remove(vocabulary[used[last_seen[used] <= step - patience]])

assert torch.equal(table[vocabulary.ids, 0].long(), vocabulary.values)
print(f"{steps} steps -> {arrivals} arrivals in {int(vocabulary.ids[-1]) + 1} rows")
