"""The batched base class, and tools for any Gymnasium environment."""
