import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import rra
from tests.definitions import cases


@pytest.mark.parametrize("name", ["rra/Grid-v0", "Pendulum-v1"])
@pytest.mark.parametrize(
    "text", ["max()", "dmax(0.9) + 1", "dsum(0.9, terminal=3) - variance()", "mean() / std()"]
)
def test_rewards_add_up_to_the_objective(name, text):
    env = gymnasium.wrappers.TimeLimit(rra.ObjectiveWrapper(gymnasium.make(name), text), 30)
    env.action_space.seed(0)
    for seed in range(3):
        env.reset(seed=seed)
        steps = [env.step(env.action_space.sample())]
        while not any(steps[-1][2:4]):
            steps.append(env.step(env.action_space.sample()))
        rewards = np.array([step[4]["reward"] for step in steps])
        arrived = (np.arange(len(steps)) == len(steps) - 1) & (rewards == 10)
        assert sum(step[1] for step in steps) == pytest.approx(
            rra.returns(text, rewards, terminated=arrived)[0]
        )
        assert all(env.observation_space.contains(step[0]) for step in steps)


@pytest.mark.filterwarnings("ignore:.*(infinity|unwrapped)")
def test_gymnasiums_checker():
    check_env(
        rra.ObjectiveWrapper(gymnasium.make("rra/Wind-v0"), "max() + mean()"),
        skip_render_check=True,
    )


def test_stable_baselines_finds_the_optimum_through_it():
    from stable_baselines3 import PPO

    env = rra.ObjectiveWrapper(gymnasium.make("rra/Tabular-v0", P=cases("mdps")[2]["P"]), "max()")
    model = PPO(
        "MlpPolicy", env, gamma=1.0, n_steps=512, batch_size=128, learning_rate=1e-3, seed=0
    ).learn(8192)
    chosen = {}
    for seed in range(10):
        env.reset(seed=seed)
        observation, *_, info = env.step(0)
        chosen[info["reward"]] = int(model.predict(observation, deterministic=True)[0])
    assert chosen == {0: 0, 3: 1}
