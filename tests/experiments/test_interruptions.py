"""Real processes, stopped at real moments."""

import itertools
import multiprocessing
import os
import random
import resource
import shlex
import signal
import sys
import time
from pathlib import Path

import pytest

import rra
from rra.agents.acting import evaluation
from rra.cli import main
from rra.experiments.runs.metrics import read_metrics
from tests.agents.toys import same_weights
from tests.waiting import wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks, to start quickly")
TRAIN = shlex.split(
    "train rra/PositiveMDP-v0 --algo dqn --objective dsum(0.9) --calibrate --net-arch 8"
    " --batch-size 8 --buffer-size 500 --learning-starts 40 --calibration-updates 9"
    " --env-args max_episode_steps=9 --steps 12000 --episodes 1"
)
OFTEN = "--checkpoint-seconds", "0"


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    main([*TRAIN, "--out", str(folder)])
    return folder


def started(*arguments, before=lambda: None):
    process = multiprocessing.get_context("fork").Process(
        target=lambda: (before(), main(list(map(str, arguments))))
    )
    process.start()
    return process


def has_gone_on(folder):
    rows = len(read_metrics(folder))
    return lambda: len(read_metrics(folder)) > rows


def assert_resumes_to(folder, unbroken):
    main(["resume", str(folder)])
    for part in (".", "best"):
        assert same_weights(rra.load(folder / part), rra.load(unbroken / part))
    ours, right = ([row | {"seconds": 0} for row in read_metrics(x)] for x in (folder, unbroken))
    assert ours == right
    assert not list(folder.rglob("*.partial"))


def test_fifty_kills_at_random_times(unbroken, tmp_path, monkeypatch):
    # It then does little but save, so that most kills fall within a write.
    monkeypatch.setattr("rra.experiments.runs.training._MOST_TIME_SAVING", 1e9)
    times, steps, record = random.Random(0), [], tmp_path / "agent.json"
    for kill in range(50):
        saved = record.read_bytes() if kill else None
        command = ["resume", tmp_path] if kill else [*TRAIN, "--out", tmp_path]
        process = started(*command, *OFTEN)
        wait_for(lambda saved=saved: record.exists() and record.read_bytes() != saved)
        time.sleep(times.uniform(0, 0.05))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        steps.append(rra.load(tmp_path).steps)
    assert steps == sorted(set(steps))
    monkeypatch.undo()
    assert_resumes_to(tmp_path, unbroken)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_saves_and_exits(unbroken, tmp_path, number, capfd):
    process = started(*TRAIN, "--out", tmp_path)
    wait_for(has_gone_on(tmp_path))
    os.kill(process.pid, signal.SIGSTOP)
    with pytest.raises(SystemExit, match="another process is training"):
        main(["resume", str(tmp_path)])
    os.kill(process.pid, number)
    os.kill(process.pid, signal.SIGCONT)
    process.join()
    assert (process.exitcode, rra.load(tmp_path).steps_left > 0) == (130, True)
    assert f"Go on with: rra resume {tmp_path}\n" in capfd.readouterr().err
    assert_resumes_to(tmp_path, unbroken)


@pytest.mark.parametrize("calls", [3, 11], ids=["on the way", "at the end"])
def test_ctrl_c_twice_cuts_an_evaluation_short_and_saves(unbroken, tmp_path, calls, monkeypatch):
    play, count = evaluation.play_together, itertools.count(1)

    def endless(*arguments):
        if next(count) == calls:
            try:
                signal.raise_signal(signal.SIGINT)
                pytest.fail("the evaluation went on")
            finally:
                signal.raise_signal(signal.SIGINT)
        return play(*arguments)

    monkeypatch.setattr(evaluation, "play_together", endless)
    with pytest.raises(SystemExit, match="130"):
        main([*TRAIN, "--out", str(tmp_path)])
    assert rra.load(tmp_path).steps == min(calls * 1200, 12000)
    assert_resumes_to(tmp_path, unbroken)


def test_an_overwriting_run_that_is_stopped_leaves_the_old_one_and_goes_on(unbroken, tmp_path):
    main([*TRAIN, "--out", str(tmp_path), "--steps", "8"])
    process = started(*TRAIN, "--out", tmp_path, "--overwrite")
    wait_for(has_gone_on(tmp_path / "rra-replacement"))
    process.terminate()
    process.join()
    assert (process.exitcode, rra.load(tmp_path).steps) == (130, 8)
    assert_resumes_to(tmp_path, unbroken)
    assert not (tmp_path / "rra-replacement").exists()


@pytest.mark.parametrize("share", [0.7, 0.99])
def test_a_full_disk_leaves_the_last_checkpoint(unbroken, tmp_path, share, monkeypatch):
    """A limit on a file's size makes a write fail part way, as a full disk does."""
    monkeypatch.setattr("rra.experiments.runs.training._MOST_TIME_SAVING", 1e9)
    size = int(share * next(Path(unbroken).glob("tensors-*")).stat().st_size)

    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    process = started(*TRAIN, "--out", tmp_path, *OFTEN, before=fill)
    process.join()
    assert (process.exitcode, 0 < rra.load(tmp_path).steps < 12000) == (1, True)
    monkeypatch.undo()
    assert_resumes_to(tmp_path, unbroken)
