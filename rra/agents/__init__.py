"""The learners: one file an algorithm, over shared environment, network and evaluation code."""

from rra.agents.acting.evaluation import Evaluation
from rra.agents.algorithms.a2c import A2C
from rra.agents.algorithms.dqn import DQN
from rra.agents.algorithms.ppo import PPO
from rra.agents.algorithms.q_learning import QLearning
from rra.agents.algorithms.sac import SAC
from rra.agents.algorithms.td3 import TD3
from rra.agents.base.agent import Agent, Progress
from rra.agents.loading import LEARNERS, load
from rra.agents.sampling.collector import TrainingError
from rra.agents.wrapper import ObjectiveWrapper

__all__ = [
    "A2C",
    "DQN",
    "LEARNERS",
    "PPO",
    "SAC",
    "TD3",
    "Agent",
    "Evaluation",
    "ObjectiveWrapper",
    "Progress",
    "QLearning",
    "TrainingError",
    "load",
]
