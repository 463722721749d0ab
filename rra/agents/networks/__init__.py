"""Actors, critics, the input normaliser and the optimisers."""
