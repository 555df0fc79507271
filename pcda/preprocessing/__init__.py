"""The pipeline that normalizes and samples a cloud, for the cache and the inferencer."""
