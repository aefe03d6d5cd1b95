r"""A seeded synthetic campus that gives events together with the truth behind them.

>>> day = next(Simulation(Scenario(devices=20, days=1, seed=1)).days())
>>> sum(chunk.count(b"\n") for chunk in day.json_lines(500)) == day.event_count
True

The constants of this package are plausible values chosen by hand, not fitted to a real trace.
"""

from mobstream.simulate.scenario import Scenario
from mobstream.simulate.simulation import Day, Simulation
from mobstream.simulate.truth import TruthWriter, write_inventory, write_survey

__all__ = ["Day", "Scenario", "Simulation", "TruthWriter", "write_inventory", "write_survey"]
