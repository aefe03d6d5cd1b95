"""What is remembered of a device: how much louder it hears than the survey did."""

import numpy as np

OFFSET = np.dtype([("offset_db", "<f4"), ("scans", "<f4")])
"""A running mean, and the number of scans behind it. All zeros is an unknown device."""
