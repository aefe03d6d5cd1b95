import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from mobstream.errors import UserError
from mobstream.results.erasure import forget
from mobstream.results.forwarding import Forwarder
from mobstream.routing.rule import decide
from mobstream.routing.store import Routes
from tests.routing.sites import chain, routes
from tests.support.field import at, contact
from tests.support.processes import cli

UTILITY = np.array([[0.25], [0.5], [0.1875], [0.125]], np.float32)
ROUTES = Routes(dict(zip("abcd", range(4), strict=True)), {"z": 0}, UTILITY, {"d": 0.5}, 0.5)


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        (("a", list("dcbba"), "z", None), (["b", "c"], 0.5, "routes")),
        (("a", list("cd"), "z", 0.01), (["c"], 0.25, "routes")),
        (("a", list("bcd"), "z", 0.75), (["b"], 0.75, "routes")),
        (("a", [], "z", None), ([], 0.25, "routes")),
        (("new", ["d", "newer"], "z", None), (["d"], 0.125, "routes")),
        (("a", list("bz"), "z", 1), (["z"], 1, "delivery")),
        (("z", list("b"), "z", None), ([], 1, "delivery")),
        (("a", list("bd"), "unknown", None), (["d"], 0.5, "relays")),
    ],
)
def test_decisions_worked_out_on_paper(question, answer):
    assert decide(ROUTES, *question) == answer


@pytest.mark.parametrize(
    "question",
    [
        ("", ["b"], "c"),
        ("a", "bc", "c"),
        ("a", None, "c"),
        ("a", [1], "c"),
        ("a", ["b"], None),
        *(("a", ["b"], "c", best) for best in (-0.1, 2, float("nan"), "0.5", True)),
    ],
)
def test_bad_questions_are_refused(field, question):
    with pytest.raises(UserError, match="must be"):
        Forwarder(field().archive).decide(*question)


def test_it_follows_new_windows_and_erasures_from_any_thread(field):
    site = field("analyses=routing")
    forwarder = Forwarder(site.archive)
    with pytest.raises(UserError, match="no routes yet"):
        forwarder.decide("a", ["b"], "c")
    site.replay(chain(1))
    a, c, d, e, new = map(site.label, [*"acde", "new"])
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: forwarder.decide(c, [a, d], e), range(20)))
    assert answers == [([d], 0.5, "routes")] * 20
    site.replay([contact(at("10:00", 1), "new", "e", 600)])
    assert forwarder.decide(new, [], e).best == pytest.approx(routes(site)["new", "e"])
    forget(site.archive, site.id("new"))
    assert forwarder.decide(new, [], e).best == 0


def test_the_command_takes_devices_by_their_own_names(field):
    site = field("analyses=routing").replay(chain(1))
    done = cli("routes", "decide", "c", "a", "d", "typo", "--to", "e", "--data", site.data.path)
    assert json.loads(done.stdout) == {"copy_to": ["d"], "best": 0.5, "basis": "routes"}
    assert "nothing of 'typo'" in done.stderr
