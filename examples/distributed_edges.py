"""Removes the duplicates from an edge list that is spread over ranks.

torchrun --standalone --nproc-per-node 2 examples/distributed_edges.py
"""

import os

import torch
import torch.distributed as dist

import flaggems_cpp

use_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
if use_gpus:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl" if use_gpus else "gloo")
rank = dist.get_rank()

torch.manual_seed(rank)
shard = torch.randint(500, (2, 200_000), device="cuda" if use_gpus else "cpu")
edges, _, edge_ids, weights = flaggems_cpp.distributed.unique_all(shard, dim=1)

total = weights.sum()
dist.all_reduce(total)
assert total == dist.get_world_size() * shard.size(1), "every edge is counted once"
print(f"rank {rank} owns {edges.size(1)} edges; its first input edge is number {int(edge_ids[0])}")
dist.destroy_process_group()
