"""Readers, writers, file discovery, the label table and class names."""
