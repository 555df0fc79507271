"""Objectives that align the source and target feature distributions."""
