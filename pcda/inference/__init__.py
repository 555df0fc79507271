"""Prediction on files and arrays with a trained checkpoint."""
