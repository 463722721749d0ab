"""The base classes of the learners: the training loop, and what it keeps."""
