"""Clusters of signal profiles by shape, and what sets each apart from the rest of its fleet."""
