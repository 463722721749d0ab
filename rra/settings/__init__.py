"""The learners' hyperparameters. Nothing here imports torch, so that `--help` can list them."""
