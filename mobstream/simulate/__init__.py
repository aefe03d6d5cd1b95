"""A seeded synthetic campus that gives events together with the truth behind them.

>>> day = next(Simulation(Scenario(devices=20, days=1, seed=1)).days())
>>> sum(chunk.count(b"\\n") for chunk in day.json_lines(500)) == day.event_count
True
"""

from mobstream.simulate.day import Day
from mobstream.simulate.scenario import Scenario
from mobstream.simulate.simulation import Simulation
from mobstream.simulate.site_files import write_inventory, write_survey
from mobstream.simulate.truth import TruthWriter

__all__ = ["Day", "Scenario", "Simulation", "TruthWriter", "write_inventory", "write_survey"]
