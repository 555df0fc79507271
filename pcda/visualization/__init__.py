"""Plots and HTML reports. This module re-exports nothing, because matplotlib imports slowly."""
