import os
import signal
import sys
import time
from functools import partial

import numpy as np
import pytest

from rra.workers import Job, Workers


def dies(times, tally):
    with tally.open("a") as file:
        file.write("x")
    if tally.stat().st_size <= times:
        os.kill(os.getpid(), signal.SIGKILL)
    return "alive"


def test_a_lost_process_costs_only_a_retry_and_a_failure_only_its_job(tmp_path, monkeypatch):
    monkeypatch.setattr("rra.workers.processes.RETRIES", 1)
    once, always = (partial(dies, x, tmp_path / str(x)) for x in (1, 99))
    found = dict(Workers(2).run([Job(x) for x in (once, lambda: 1 / 0, always, lambda: 7)]))
    assert (found[0], type(found[1]), found[3]) == ("alive", ZeroDivisionError, 7)
    assert "lost 2 times" in str(found[2])


def grow():
    sys.kept = np.ones(50_000_000)  # more than loky takes for a leak
    time.sleep(1.1)
    return os.getpid(), "psutil" in sys.modules


@pytest.mark.filterwarnings("error")
def test_a_worker_that_grows_is_kept_where_psutil_is_installed():
    ((_, watched),) = {result for _, result in Workers(1).run([Job(grow)] * 2)}
    assert watched


def test_workers_are_spread_over_the_visible_cards(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    jobs = [Job(partial(os.getenv, "CUDA_VISIBLE_DEVICES"), x) for x in ("cuda", "cuda", "cuda:1")]
    assert dict(Workers(3).run(jobs)) == {0: "3", 1: "5", 2: "3,5"}
