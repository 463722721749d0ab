"""A real Ray, with two nodes on loopback."""

import json
import os
import sys
import threading
from pathlib import Path

import pytest
from pandas.testing import assert_frame_equal

import rra
from rra.cli import main
from rra.workers import Job, Workers
from rra_kernels.cpu.cache import directory
from tests.agents.toys import same_weights
from tests.finance.tables import small, trending
from tests.waiting import wait_for

LAB = """
import os, pathlib, time, gymnasium, rra

def grid(trap):
    if os.environ.get("DOOMED"):
        pathlib.Path(trap).write_text(__file__)
        time.sleep(600)
    return gymnasium.make("rra/Grid-v0")
"""
SWEEP = """
environments = { id = "lab/cluster_lab.py:grid", trap = "TRAP" }
objectives = ["dsum(0.9)", "top_k(90)"]
learners = "DQN"
settings = { net_arch = [8], learning_starts = 40, batch_size = 8 }
steps = 2000
seeds = 2
episodes = 1
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    # Without this file, Ray asks the clouds' metadata servers where it is, even with no statistics.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {
            "RRA_CACHE_DIR": directory(),
            "HOME": home,
            "RAY_USAGE_STATS_ENABLED": 0,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0,  # which means loopback alone, on Linux too
            "RAY_health_check_initial_delay_ms": 0,
            "RAY_health_check_period_ms": 500,
        }.items():
            patch.setenv(name, str(value))
        assert "ray" not in sys.modules, "it reads its environment when it is imported"
        from ray.cluster_utils import Cluster

        nodes = Cluster()
        try:
            add_node(nodes, include_dashboard=False, num_gpus=1)
            yield nodes
        finally:
            nodes.shutdown()


def add_node(cluster, **options):
    options |= {"node_ip_address": "127.0.0.1", "object_store_memory": 100_000_000}
    return cluster.add_node(num_cpus=1, **options)


def test_a_sweep_that_loses_a_node_equals_a_local_one(cluster, tmp_path, monkeypatch, capsys):
    def sweep(*options):
        with pytest.raises(SystemExit, match="2 of 4 trials failed"):
            main(["sweep", "sweep.toml", "--json", "--out", *options])
        return json.loads(capsys.readouterr().out.splitlines()[-1])

    def lose_the_node():
        wait_for(trap.exists)
        cluster.remove_node(doomed, allow_graceful=False)

    doomed, trap = add_node(cluster, env_vars={"DOOMED": "1"}), tmp_path / "trap"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("lab").mkdir()
    Path("lab/cluster_lab.py").write_text(LAB)
    Path("sweep.toml").write_text(SWEEP.replace("TRAP", str(trap)))
    (killer := threading.Thread(target=lose_the_node)).start()
    remote, local = sweep("remote", "--ray", cluster.address), sweep("local", "--workers", "1")
    killer.join()
    assert not Path(trap.read_text()).is_relative_to(tmp_path)  # the module travelled by Ray
    assert remote["rows"] == local["rows"]
    assert [x["error"][:13] for x in remote["failures"]] == ["TrainingError"] * 2
    finished = list(Path("remote").glob("*/result.json"))
    for folder in (x.parent for x in finished):
        assert same_weights(rra.load(folder), rra.load("local" / Path(folder.name)))
    stamps = [x.stat().st_mtime_ns for x in finished]
    assert sweep("remote", "--workers", "1")["rows"] == local["rows"]
    assert (len(stamps), [x.stat().st_mtime_ns for x in finished]) == (2, stamps)


def test_a_backtest_equals_a_local_one(cluster):
    remote, local = (small(trending(), seeds=2, ray=x) for x in (cluster.address, None))
    assert_frame_equal(remote.weights, local.weights, check_exact=True)


def test_a_job_for_a_gpu_reserves_one(cluster):
    def reserved():
        import ray

        return ray.get_runtime_context().get_assigned_resources().get("GPU"), os.getpid()

    jobs = [Job(reserved, "cuda"), Job(reserved), Job(reserved, "cuda")]
    found = dict(Workers(1, cluster.address, gpus=0.5).run(jobs))
    assert (found[0][0], found[1][0]) == (0.5, None)
    assert len({found[0][1], found[2][1], os.getpid()}) == 3  # no worker stays on its first card
