"""Prints how many microseconds a step takes, with so little work in it that the probe's share shows."""

from __future__ import annotations

import sys
import time

import torch

TENSORS = {name: torch.zeros(8, 128) for name in ("input_ids", "attention_mask", "labels")}
STEPS = 1000


def main(accumulation: int) -> None:
    loader = torch.utils.data.DataLoader(range(STEPS * accumulation * 8), 8, collate_fn=lambda _: TENSORS)
    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))], lr=0.1)
    rounds = []
    for _ in range(7):
        start = time.perf_counter()
        for number, _batch in enumerate(loader, 1):
            if number % accumulation == 0:
                optimizer.step()
        rounds.append(time.perf_counter() - start)
    print(min(rounds) / STEPS * 1e6)


main(int(sys.argv[1]))
