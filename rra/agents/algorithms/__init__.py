"""The learners, one file an algorithm."""

from typing import Any

from rra.agents.algorithms.a2c import A2C as A2C
from rra.agents.algorithms.dqn import DQN as DQN
from rra.agents.algorithms.ppo import PPO as PPO
from rra.agents.algorithms.q_learning import QLearning as QLearning
from rra.agents.algorithms.sac import SAC as SAC
from rra.agents.algorithms.td3 import TD3 as TD3
from rra.agents.base.agent import Agent
from rra.settings.learners import SETTINGS

LEARNERS: dict[str, type[Agent[Any]]] = {name: globals()[name] for name in SETTINGS}
