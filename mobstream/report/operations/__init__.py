"""The report for a manager: how full the site was, what stood empty, and what went wrong."""
