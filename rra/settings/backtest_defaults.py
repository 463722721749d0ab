"""The defaults that `rra.finance.backtest` and the command `rra backtest` share.

They are outside `rra.finance` so that `rra --help` can show them without importing pandas or torch.
"""

OBJECTIVE = "sharpe()"
LEARNER = "PPO"
STEPS = 200_000
SEEDS = 5
SEED = 0
BASELINES = ("classical",)
