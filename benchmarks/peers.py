"""Builds a learner of rra, Stable-Baselines3 or SBX, and runs a job in a process of its own."""

import json
import os
import subprocess
import sys

import numpy as np

LIBRARIES = {"rra": "rra", "sb3": "Stable-Baselines3", "sbx": "SBX"}


def prices(dates=2500, assets=12):
    return np.exp(np.random.default_rng(0).normal(3e-4, 0.01, (dates, assets)).cumsum(axis=0))


def make_env(name):
    import gymnasium

    if name.startswith("rra/"):
        import rra_envs  # noqa: F401
    return gymnasium.make(name, **{"prices": prices()} if "Portfolio" in name else {})


def ours(learner, env, n_envs, settings, objective="dsum(0.99)", **options):
    import rra

    env = make_env(env) if "Portfolio" in env else env
    return getattr(rra, learner)(env, objective, n_envs=n_envs, **settings, **options)


def without_diagnostics(learner, env, n_envs, settings, **options):
    """A learner of ours that logs nothing, to show what logging costs."""
    from unittest import mock

    from rra.agents.base.diagnostics import Diagnostics

    silent = type("Silent", (Diagnostics,), {"log": lambda *_: None})
    with mock.patch("rra.agents.base.agent.Diagnostics", silent):
        return ours(learner, env, n_envs, settings, **options)


def peer(library, learner, env, n_envs, settings, **options):
    """`settings` have rra's names, where those differ."""
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.noise import NormalActionNoise

    envs = make_vec_env(lambda: make_env(env), n_envs, options.get("seed"))
    settings = dict(settings)
    if "net_arch" in settings:
        settings["policy_kwargs"] = {"net_arch": settings.pop("net_arch")}
    if "action_noise" in settings:
        zeros = np.zeros(envs.action_space.shape)
        settings["action_noise"] = NormalActionNoise(zeros, zeros + settings["action_noise"])
    module = __import__({"sb3": "stable_baselines3"}.get(library, library))
    return getattr(module, learner)("MlpPolicy", envs, **settings, **options)


def has(library, learner):
    return (library, learner) != ("sbx", "A2C")


def in_a_process(script, threads, cache=None, **job):
    """What `script --job JSON` prints last. JAX has a thread for each core it may use."""
    variables = os.environ | dict.fromkeys(
        ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(threads)
    )
    cores = sorted(os.sched_getaffinity(0))[:threads]
    done = subprocess.run(
        [sys.executable, script, "--job", json.dumps(job)],
        env=variables | ({"RRA_CACHE_DIR": cache} if cache else {}),
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(f"{job} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])
