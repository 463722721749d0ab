import os
import signal
from functools import partial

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
