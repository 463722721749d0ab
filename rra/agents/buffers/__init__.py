"""Stored experience: the rollout buffer and the replay."""
