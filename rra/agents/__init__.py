"""The learners: one file an algorithm, over shared environment, network and evaluation code."""

from rra.agents.a2c import A2C
from rra.agents.agent import Agent, Progress
from rra.agents.collector import TrainingError
from rra.agents.dqn import DQN
from rra.agents.evaluation import Evaluation
from rra.agents.loading import LEARNERS, load
from rra.agents.ppo import PPO
from rra.agents.q_learning import QLearning
from rra.agents.sac import SAC
from rra.agents.td3 import TD3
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
