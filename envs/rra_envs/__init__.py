"""Gymnasium environments, each with a natively batched form. Importing this registers them."""

import gymnasium

for _name, _module, _limit in [
    ("Tabular", "tabular", 1000),
    ("Grid", "grid", 100),
    ("Wind", "wind", 128),
    ("RegimeMarket", "regime_market", 252),
    ("Portfolio", "portfolio", None),
]:
    gymnasium.register(
        f"rra/{_name}-v0",
        entry_point=f"rra_envs.{_module}:{_name}",
        vector_entry_point=f"rra_envs.{_module}:make_batched",
        max_episode_steps=_limit,
    )
