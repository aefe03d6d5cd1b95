"""Detectors of abnormal mobility and of faults, as plain functions on arrays."""
