"""Binary Spray-and-Wait (Spyropoulos, Psounis and Raghavendra, 2005)."""

import numpy as np

from mobstream.events import Array
from mobstream.kernels import kernel
from mobstream.routing.simulator import NEVER, at_birth
from mobstream.routing.trace import Messages, Trace

COPIES = 8


def spray_and_wait(trace: Trace, messages: Messages, copies: int = COPIES) -> Array:
    """A carrier gives half its copies to any peer. With one left, it waits for the destination."""
    arrivals, alive = at_birth(trace.nodes, messages), messages.alive(trace.contacts[:, 0])
    held = np.where(arrivals == NEVER, 0, copies).astype(np.int32)
    _run(trace.contacts, alive, messages.destination.astype(np.int32), held, arrivals)
    return arrivals


@kernel
def _run(contacts: Array, alive: Array, destination: Array, held: Array, arrivals: Array) -> None:
    for row in range(len(contacts)):
        low, high = alive[row, 0], alive[row, 1]
        for side in range(2):
            carrier, peer = contacts[row, 1 + side], contacts[row, 2 - side]
            mine, theirs = held[carrier, low:high], held[peer, low:high]
            got, bound_for = arrivals[peer, low:high], destination[low:high]
            for message in range(high - low):
                if mine[message] and got[message] == NEVER:
                    given = 0 if bound_for[message] == peer else mine[message] // 2
                    if given or bound_for[message] == peer:
                        got[message], theirs[message] = contacts[row, 0], given
                        mine[message] -= given
