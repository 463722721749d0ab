"""The trained policy, and its evaluation."""
