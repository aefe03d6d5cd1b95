"""The rates in which one messy campus differs from another. Each seed draws its own."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Habits:
    """How a campus's people, devices and network behave. `draw_habits` gives the ranges."""

    # Shares of the people.
    staff_share: float
    resident_share: float
    no_device_share: float
    anonymous_share: float
    attendance: float
    # Numbers for each person.
    own_devices: float
    equipment: float
    passers_by: float
    """On a weekday."""
    # Shares of the phones.
    daily_mac_share: float
    fortnightly_mac_share: float
    sticky_share: float
    dozing_share: float
    wifi_off_share: float
    # Shares of the laptops, of the equipment, and of all personal devices.
    left_on_share: float
    drifting_share: float
    pingpong_share: float
    guest_share: float
    # Chances for each stay.
    next_door_share: float
    lobby_share: float
    lingering_share: float
    # The network's settings.
    idle_timeout_s: int
    states_timeout: bool
    interim_s: int
    controllers: int

    @property
    def devices_a_person(self) -> float:
        """Equipment included. It is always over 1."""
        return self.own_devices + self.equipment


def draw_habits(rng: np.random.Generator) -> Habits:
    """Every range is a plausible one, set by hand and fitted to no trace."""
    between = rng.uniform
    return Habits(
        staff_share=between(0.12, 0.25),
        resident_share=between(0.3, 0.55),
        no_device_share=between(0.02, 0.08),
        anonymous_share=between(0.03, 0.18),
        attendance=between(0.7, 0.9),
        own_devices=between(1.5, 2.1),
        equipment=between(0.05, 0.15),
        passers_by=between(0.05, 0.3),
        daily_mac_share=between(0.02, 0.12),
        fortnightly_mac_share=between(0.1, 0.3),
        sticky_share=between(0.04, 0.18),
        dozing_share=between(0.1, 0.3),
        wifi_off_share=between(0.01, 0.05),
        left_on_share=between(0.05, 0.2),
        drifting_share=between(0.1, 0.35),
        pingpong_share=between(0.05, 0.2),
        guest_share=between(0.01, 0.04),
        next_door_share=between(0.02, 0.07),
        lobby_share=between(0.4, 0.85),
        lingering_share=between(0.6, 0.95),
        idle_timeout_s=int(rng.choice([300, 300, 600, 900, 1200, 1800])),
        states_timeout=bool(rng.random() < 0.5),
        interim_s=int(rng.choice([300, 600, 600, 900, 1800])),
        controllers=int(rng.integers(2, 5)),
    )
