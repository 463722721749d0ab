"""The learners, and the parts from which a subclass makes another."""

from rra.agents.acting.evaluation import Evaluation as Evaluation
from rra.agents.algorithms import *  # noqa: F403
from rra.agents.base.agent import Agent as Agent
from rra.agents.base.callbacks import Progress as Progress
from rra.agents.base.off_policy import OffPolicyAgent as OffPolicyAgent
from rra.agents.base.on_policy import OnPolicyAgent as OnPolicyAgent
from rra.agents.buffers.replay import ReplayBatch as ReplayBatch
from rra.agents.buffers.rollout import Rollout as Rollout
from rra.agents.buffers.rollout import RolloutBatch as RolloutBatch
from rra.agents.networks.critics import ContinuousQCritic as ContinuousQCritic
from rra.agents.networks.critics import DiscreteQCritic as DiscreteQCritic
from rra.agents.networks.modules import Network as Network
from rra.agents.networks.modules import frozen_copy as frozen_copy
from rra.agents.networks.modules import polyak_update as polyak_update
from rra.agents.sampling.collector import TrainingError as TrainingError
from rra.agents.saving.loading import load as load
from rra.agents.wrapper import ObjectiveWrapper as ObjectiveWrapper
from rra_kernels.capture import captured as captured
