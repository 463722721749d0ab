"""Gymnasium environments, each with a native vector form. Importing this registers them."""

import gymnasium

for _name, _module, _batched, _limit in [
    ("Tabular", "problems.tabular", "make_batched", 1000),
    ("Grid", "problems.grid", "make_batched", 100),
    ("Wind", "problems.wind", "make_batched", 128),
    ("RegimeMarket", "markets.regime_market", "make_batched", 252),
    ("Portfolio", "markets.portfolio", "make_batched", None),
    ("Cycle", "problems.misaligned", "make_batched_cycle", 500),
    ("PositiveMDP", "problems.misaligned", "make_batched_positive", 500),
    ("NegativeMDP", "problems.misaligned", "make_batched_negative", 500),
]:
    gymnasium.register(
        f"rra/{_name}-v0",
        entry_point=f"rra_envs.{_module}:{_name}",
        vector_entry_point=f"rra_envs.{_module}:{_batched}",
        max_episode_steps=_limit,
        disable_env_checker=_name == "Tabular",  # the checker warns of a vector reward
    )
