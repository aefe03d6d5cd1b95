import io
import random
from collections import Counter

import pandas as pd
import pytest

from mobstream.errors import UserError
from mobstream.report import analyses
from mobstream.study import Study
from mobstream.study.contacts import read_contacts
from tests.routing.sites import chain
from tests.support import traces
from tests.support.field import at, contact, fix, stay
from tests.support.processes import cli

ROUTING = "analyses=routing"


@pytest.mark.parametrize("seed", range(3))
def test_the_contacts_add_up_to_the_graph(field, seed):
    chance, events = random.Random(seed), []
    for _ in range(120):
        when, (a, b) = at("20:00") + chance.randrange(30_000), chance.sample("abcdefg", 2)
        options = [
            stay(when, a, chance.choice("AB"), chance.randrange(30, 3000)),
            fix(when, a, x=chance.uniform(0, 300), y=0),
            contact(when, a, b, chance.randrange(1, 900)),
        ]
        events.append(chance.choice(options))
    site, seconds = field(ROUTING).replay(events), Counter()
    contacts = read_contacts(site.data.path)
    names = site.named(contacts.devices)
    for a, b, start, end in contacts.spans.tolist():
        seconds[tuple(sorted((names[a], names[b])))] += (end - start) / 1000
    assert seconds == Counter(site.edges(0)) + Counter(site.edges(1))


def test_only_listed_members_and_gateways_take_part(field):
    site = field(ROUTING, "routing.members=b,c", "routing.gateways=d").replay(chain(3))
    trial = Study(site.data.path).routing()
    names = site.named(trial.contacts.devices)
    assert sorted(names) == ["b", "c", "d"]
    assert {names[source] for source in trial.messages.source} == {"b", "c"}


def test_the_command_compares_every_policy(field):
    site = field(ROUTING).replay(chain(4, "abc"))
    done = cli("routes", "evaluate", "--format=csv", "--slack=0.5", "--data", site.data.path)
    scores = pd.read_csv(io.StringIO(done.stdout), index_col="policy")
    assert len(scores) == 12
    # Four of the six pairs meet each day. From a to c nearly always works too, and back never.
    assert scores.delivery["Direct"] == pytest.approx(4 / 6, abs=0.03)
    assert scores.delivery["Epidemic"] == scores.delivery.max() == pytest.approx(5 / 6, abs=0.03)
    assert scores.per_delivery["Direct"] == 1


def test_what_is_missing_is_said(field):
    with pytest.raises(UserError, match="no window has closed"):
        Study(field().data.path).routing()
    with pytest.raises(UserError, match="too few windows"):
        Study(field(ROUTING).replay(chain(1)).data.path).routing()
    with pytest.raises(UserError, match="among the `analyses`"):
        Study(field("analyses=[]").replay(chain(3)).data.path).routing()
    with pytest.raises(UserError, match="no contacts"):
        Study(field(ROUTING).replay([stay("09:00", "a", "A", 60)]).data.path).routing()


def test_the_report_replays_only_what_it_can_afford(field, monkeypatch):
    study = Study(field(ROUTING).replay(chain(5)).data.path)
    monkeypatch.setattr(analyses, "_MOST_EDGES", 3 * 4)
    html = "".join(analyses.routing_section(study))
    assert all(words in html for words in ("<svg", "PRoPHET", "from 2025-01-08 to 2025-01-10"))
    monkeypatch.setattr(analyses, "_MOST_EDGES", 4)
    assert "too large" in "".join(analyses.routing_section(study))


@pytest.mark.parametrize(
    ("events", "zone"),
    [
        (traces.cambridge, "Europe/London"),
        (traces.nccu, "Asia/Taipei"),
        (traces.workplace, "UTC"),
    ],
)
def test_real_traces_get_prophets_delivery_from_fewer_copies(field, shared_data, events, zone):
    site = field(ROUTING, f"timezone={zone}").replay(events(shared_data))
    trial = Study(site.data.path).routing(days=30, messages=20_000)
    ours, theirs = trial.ours(), trial.prophet()
    assert ours.delivery >= theirs.delivery - 0.02
    assert ours.transmissions <= 0.75 * theirs.transmissions
    assert ours.load <= theirs.load
