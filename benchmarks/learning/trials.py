"""Runs a benchmark's trials in processes, and keeps each result, so that it can be resumed."""

import json
from pathlib import Path

import numpy as np
import torch
from loky import ProcessPoolExecutor

from rra.agents.acting.evaluation import margin


def _run(function, arguments, file):
    if not file.exists():
        torch.set_num_threads(1)
        file.write_text(json.dumps(function(*arguments)))
    return json.loads(file.read_text())


def results(function, arguments, folder, workers):
    """`function(*each)` for each of the arguments. It must return what JSON can hold."""
    (folder := Path(folder) / function.__name__).mkdir(parents=True, exist_ok=True)
    files = [folder / ("-".join(map(str, each)) + ".json") for each in arguments]
    with ProcessPoolExecutor(workers) as pool:
        return list(pool.map(_run, [function] * len(files), arguments, files))


def interval(samples, digits=2):
    samples = np.asarray(samples, float)
    return f"{samples.mean():.{digits}f} ± {margin(samples):.{digits}f}"


def table(*rows):
    print()
    for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
