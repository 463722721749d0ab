"""Trainings that live in folders: one run, a sweep of many, and their reports."""
