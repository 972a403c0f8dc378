"""Two ranks on one GPU run an unchanged all-reduce kernel. One dies, and the other carries on.

Run it with `torchrun --standalone --nproc-per-node=2 examples/python/ranks.py`.
"""

import os
from pathlib import Path
from typing import Any

import gpu_sync

PARAMETERS = "float* x, int n, float* slots, volatile int* flags, int rank, int ranks, int step"
LENGTH = 256
STEPS = 5
FATAL_STEP = 3


class AllReduce:
    """Sums an array over the ranks that share `slots` and `flags`."""

    def __init__(self, rank: int, slots: Any, flags: Any, deadline: float = 5) -> None:
        module = gpu_sync.compile(Path(__file__).with_name("all_reduce.cu"))
        kernel = module.foreign("all_reduce", PARAMETERS, waits=True)
        config = gpu_sync.Blocks(1, threads=128, deadline=deadline)
        self.stream = gpu_sync.device().stream()
        self.plan = kernel.plan(config, stream=self.stream)
        self.rank = rank
        self.ranks = len(flags)
        self.slots = slots
        self.flags = flags

    def __call__(self, x: Any, step: int) -> None:
        """If a peer is gone, this rank goes on alone. That is enough for rank 0 of two."""
        try:
            self.launch(x, step).wait()
        except gpu_sync.Stalled as stall:
            print(f"rank {self.rank} has lost its peer: {stall}", flush=True)
            self.ranks = 1
            self.launch(x, step).wait()

    def launch(self, x: Any, step: int) -> gpu_sync.Completion:
        self.stream.wait_stream()
        return self.plan(x, len(x), self.slots, self.flags, self.rank, self.ranks, step)


def share_from_rank_0(tensor: Any) -> Any:
    """Maps rank 0's tensor into every rank. It is the survivor's, so it outlasts the other."""
    import torch.distributed as dist
    from torch.multiprocessing.reductions import reduce_tensor

    is_owner = dist.get_rank() == 0
    message: list[Any] = [reduce_tensor(tensor) if is_owner else None]
    dist.broadcast_object_list(message)
    rebuild, handle = message[0]
    return tensor if is_owner else rebuild(*handle)


def main() -> None:
    import torch
    import torch.distributed as dist

    # NCCL refuses two ranks on one GPU.
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    if dist.get_world_size() != 2:
        raise SystemExit("this example needs --nproc-per-node=2")
    slots = share_from_rank_0(torch.zeros(2, 2, LENGTH, device="cuda"))
    flags = share_from_rank_0(torch.zeros(2, dtype=torch.int32, device="cuda"))
    all_reduce = AllReduce(rank, slots, flags)
    torch.cuda.synchronize()
    dist.barrier()

    for step in range(1, STEPS + 1):
        if rank == 1 and step == FATAL_STEP:
            # It dies with no clean-up. After any status but 0, torchrun would kill rank 0 too.
            os._exit(0)
        x = torch.full((LENGTH,), rank + 1.0, device="cuda")
        all_reduce(x, step)
        print(f"rank {rank}, step {step}: sum {x[0].item()}", flush=True)


if __name__ == "__main__":
    main()
