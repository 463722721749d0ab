"""One observation through `agent.policy()`, beside Stable-Baselines3's `predict`."""

import gymnasium
import peers
from timing import header, microseconds, row

CASES = [
    ("PPO", "CartPole-v1", "dsum(0.99)", [64, 64]),
    ("PPO", "Pendulum-v1", "dmax(0.99) + mean()", [64, 64]),
    ("DQN", "CartPole-v1", "min()", [128, 128]),
    ("SAC", "Pendulum-v1", "max()", [256, 256]),
]


def measure(learner, env, objective, widths):
    agent = peers.ours(learner, env, 1, {"net_arch": widths}, objective)
    peer = peers.peer("sb3", learner, env, 1, {"net_arch": widths})
    policy, observation = agent.policy(), gymnasium.make(env).reset(seed=0)[0]
    policy(observation)
    return microseconds(
        lambda: agent.policy()(observation),
        lambda: policy(observation, 1.0),
        lambda: peer.predict(observation, deterministic=True),
    )


if __name__ == "__main__":
    columns = "a new policy's first call", "a later call", "Stable-Baselines3"
    header("Microseconds", "learner", "environment", "objective", *columns)
    for case in CASES:
        row(*case[:3], *measure(*case))
