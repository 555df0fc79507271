"""Logging, atomic files, seeding, devices and optional dependencies."""
