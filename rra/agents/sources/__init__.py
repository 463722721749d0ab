"""Environment sources: they make, copy and close the environments that a user gave."""
