"""Collects transitions from a vector of environments."""
