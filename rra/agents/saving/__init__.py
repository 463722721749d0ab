"""Saving and loading agents: their attributes' state, and the formats of earlier releases."""
