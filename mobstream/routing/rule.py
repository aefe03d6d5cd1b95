"""The forwarding rule, and the table that it reads. It loads no library, so carriers can run it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, NamedTuple, Protocol

from mobstream.errors import UserError


class Cells(Protocol):
    """Numbers by row and column, such as a NumPy array or a `memoryview`."""

    def __getitem__(self, cell: tuple[int, int], /) -> Any: ...


@dataclass(frozen=True)
class RouteTable:
    """What a window published, for use in the next."""

    devices: dict[str, int]
    destinations: dict[str, int]
    utility: Cells
    """A row for each device and a column for each destination. It is 0 where none is given."""
    relays: dict[str, float]
    """The utility of each relay for a destination that has no column."""
    slack: float
    adaptive_slack: float | None = None
    """For `adaptive.Router`. A window of format 1 has none."""

    def knows(self, name: str) -> bool:
        """Whether the name is that of a carrier, a destination or a relay."""
        return name in self.destinations or name in self.devices or name in self.relays

    def towards(self, destination: str, devices: Iterable[str]) -> list[float]:
        """Each device's utility. One that is not known has none, unless it is the destination."""
        column = self.destinations.get(destination)

        def utility(device: str) -> float:
            if device == destination:
                return 1.0
            if column is None:
                return self.relays.get(device, 0.0)
            row = self.devices.get(device)
            return 0.0 if row is None else float(self.utility[row, column])

        return list(map(utility, devices))


class Decision(NamedTuple):
    """The peers that get a copy of a message, and why."""

    copy_to: list[str]
    """The most useful first."""
    best: float
    """The best utility that the message has now seen. The carrier and each new copy keep it."""
    basis: Literal["delivery", "routes", "relays"] = "routes"
    """The destination is at hand; or it has routes; or it has none, and relays are ranked."""


def decide(
    routes: RouteTable, carrier: str, peers: Sequence[str], destination: str, best: float | None
) -> Decision:
    """Copy to each peer whose utility exceeds `forward_slack` times the best seen so far.

    The carrier's own utility counts as seen. A destination in range gets the only copy.
    """
    others = [peer for peer in dict.fromkeys(peers) if peer != carrier]
    if carrier == destination or destination in others:
        return Decision([destination] * (carrier != destination), 1.0, "delivery")
    own, *theirs = routes.towards(destination, [carrier, *others])
    seen = max(own, float(best or 0))
    ranked = sorted(zip(theirs, others, strict=True), key=lambda pair: -pair[0])
    copy_to = [peer for utility, peer in ranked if utility > routes.slack * seen]
    basis: Literal["routes", "relays"]
    basis = "routes" if destination in routes.destinations else "relays"
    return Decision(copy_to, max([seen, *theirs]), basis)


def check_question(carrier: object, peers: object, destination: object, best: object) -> None:
    """Raise `UserError` unless a user's values are fit for `decide`."""
    for role, name in {"carrier": carrier, "destination": destination}.items():
        if not _is_name(name):
            raise UserError(f"{role} must be a name, as the tables show it")
    if isinstance(peers, str) or not isinstance(peers, Sequence) or not all(map(_is_name, peers)):
        raise UserError("peers must be a list of names, as the tables show them")
    if best is not None and (
        isinstance(best, bool) or not isinstance(best, Real) or best < 0 or not best <= 1
    ):
        raise UserError("best must be a number from 0 to 1, or left out for a new message")


def _is_name(value: object) -> bool:
    return isinstance(value, str) and bool(value)
