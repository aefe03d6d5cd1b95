"""Behavioural groups: Hsu, Dutta and Helmy, "Mining Behavioral Groups in Large Wireless LANs".

`history` keeps each device's days, `profiles` makes vectors of them, `linkage` clusters those, and
`grouping` gives the clusters lasting ids. The paper's measures are in `eigen`, and its power law
in `sizes`.
"""
