"""Limits, schedules, and the other ways to start a run."""
