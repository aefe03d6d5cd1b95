"""How many devices are at each place, live and in closed windows, and what is usual there."""
