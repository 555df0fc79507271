"""Saving, loading and migration of checkpoints."""
