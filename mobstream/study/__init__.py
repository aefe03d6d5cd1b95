"""A data directory from Python: its tables, its graphs and the paper's analyses."""

from mobstream.study.notebook import Study

__all__ = ["Study"]
