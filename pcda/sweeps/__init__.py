"""Sweeps: training runs over methods, scenarios and seeds, aggregated into result tables."""
