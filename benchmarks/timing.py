"""Shared by the benchmarks: a timer, and tables."""

import platform
import statistics
import time
from pathlib import Path

import torch


def microseconds(*functions, seconds=0.25, rounds=3):
    """Each function's median time. They take turns, so that a noisy moment hits them all."""
    samples = [[] for _ in functions]
    for _ in range(rounds):
        for function, taken in zip(functions, samples, strict=True):
            function()
            deadline = time.perf_counter() + seconds / rounds
            while True:
                start = time.perf_counter()
                function()
                end = time.perf_counter()
                taken.append(end - start)
                if end > deadline:
                    break
    return [1e6 * statistics.median(taken) for taken in samples]


def machine():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((x.split(":")[1] for x in lines if "model name" in x), platform.processor())
    return f"{name.strip()}, {torch.get_num_threads()} threads, torch {torch.__version__}"


def header(title, *columns):
    print(f"\n{title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    def show(cell):
        if not isinstance(cell, float):
            return str(cell)
        return f"{cell:,.0f}" if abs(cell) >= 100 else f"{cell:.3g}"

    print("| " + " | ".join(map(show, cells)) + " |", flush=True)
