"""Seconds from a cold import to a score: rra's defaults beside the peers with their zoo's settings.

The score is the mean return of 20 episodes of the deterministic policy. The clock stops for those
evaluations. All get the zoo's discount and budget, and one thread, which is the quickest for each.
With `--patience`, a peer is stopped at that many times rra's median.
"""

import argparse
import json
import math
import statistics
import time

import peers

TASKS = {  # the score, the steps between evaluations, the zoo's budget, copies and settings
    "PPO CartPole-v1": (475, 1024, 100_000, 8, {
        "n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20,
        "learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left,
    }),
    "PPO Pendulum-v1": (-200, 4096, 100_000, 4, {
        "n_steps": 1024, "gamma": 0.9, "learning_rate": 1e-3, "use_sde": True, "sde_sample_freq": 4,
    }),
    "SAC Pendulum-v1": (-200, 250, 20_000, 1, {"gamma": 0.99, "learning_rate": 1e-3}),
    "PPO LunarLander-v3": (200, 32_768, 1_000_000, 16, {
        "n_steps": 1024, "batch_size": 64, "gae_lambda": 0.98, "gamma": 0.999, "n_epochs": 4,
        "ent_coef": 0.01,
    }),
}  # fmt: skip


class Clock:
    def __init__(self, score, period, most):
        self.start, self.reached = time.perf_counter(), math.inf
        self._score, self._period, self._due, self._most = score, period, period, most

    def goes_on(self, steps, evaluate):
        if steps < self._due:
            return True
        self._due += self._period
        now = time.perf_counter()
        if now - self.start > self._most:
            return False
        if evaluate() >= self._score:
            self.reached = now - self.start
        self.start += time.perf_counter() - now
        return self.reached == math.inf


def seconds_to_score(library, task, seed, most=math.inf):
    (learner, env), (score, period, budget, n_envs, settings) = task.split(), TASKS[task]
    clock = Clock(score, period, most)
    if library == "rra":
        import rra

        agent = getattr(rra, learner)(env, f"dsum({settings['gamma']})", seed=seed)
        agent.learn(
            budget, lambda x: clock.goes_on(x.steps, lambda: agent.evaluate(20).returns.mean())
        )
        return clock.reached
    if library == "sbx":  # which has no state-dependent exploration
        settings = {name: x for name, x in settings.items() if "sde" not in name}
    model = peers.peer(library, learner, env, n_envs, settings, seed=seed)

    def evaluate():
        from stable_baselines3.common.env_util import make_vec_env
        from stable_baselines3.common.evaluation import evaluate_policy

        return evaluate_policy(model, make_vec_env(env, 20, 1000 + 20 * seed), 20)[0]

    # A step later than ours, so that the update on a rollout that has just ended counts.
    model.learn(budget, lambda *_: clock.goes_on(model.num_timesteps - n_envs, evaluate))
    return clock.reached


def five_seeds(library, task, most):
    times = []
    for seed in range(5):
        settled = most < math.inf and times.count(math.inf) > 2  # the median, that is
        job = {"library": library, "task": task, "seed": seed, "most": most}
        times.append(math.inf if settled else peers.in_a_process(__file__, 1, **job))
    return times


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=TASKS, choices=TASKS)
    parser.add_argument("--patience", type=float, default=math.inf)
    parser.add_argument("--job", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        print(json.dumps(seconds_to_score(**options.job)))
        raise SystemExit
    from timing import header, row

    header(
        "Median (least to most) of 5 seeds", "task", "score", *peers.LIBRARIES.values(), "sooner by"
    )
    for task in options.tasks:
        ours = five_seeds("rra", task, math.inf)
        most = options.patience * statistics.median(ours)
        times = [ours, *(five_seeds(x, task, most) for x in list(peers.LIBRARIES)[1:])]
        cells = (f"{statistics.median(x):.1f} ({min(x):.1f} to {max(x):.1f})" for x in times)
        sooner = min(map(statistics.median, times[1:])) / statistics.median(ours)
        row(
            task,
            TASKS[task][0],
            *cells,
            sooner if sooner < math.inf else f"over {options.patience}",
        )
