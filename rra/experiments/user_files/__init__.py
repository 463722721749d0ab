"""Loads a user's code and TOML files, and notices when they change."""
