"""Behavioural groups: Hsu, Dutta and Helmy, "Mining Behavioral Groups in Large Wireless LANs".

`history` keeps each device's days, and `grouping` takes them through `profiles`, `linkage`,
`lineage` and `description`. The paper's measures are in `eigen`, profile-cast is in `casting`,
and the power law in `sizes`.
"""
