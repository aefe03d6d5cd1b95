import re

import pytest

from mobstream.intake import records, validation
from mobstream.intake.feeds import meraki, mist, trackers
from mobstream.intake.feeds.mapped import feed as mapped
from mobstream.intake.feeds.radius import reports, sessions
from mobstream.intake.feeds.syslog import clock, joins
from mobstream.intake.feeds.syslog import feed as syslog
from mobstream.intake.pseudonyms import AT_EXCLUDED_PLACE
from mobstream.journal.records import KEPT_OUT
from mobstream.model.reasons import EXPECTED, is_reject
from mobstream.pipeline.health import Rejections
from tests.conftest import ROOT


def test_only_what_a_sound_feed_gives_is_ordinary():
    ordinary = [
        *(syslog.UNRELATED, joins.OLD_RADIO, validation.STALE, validation.NO_READING, KEPT_OUT),
        *(meraki.NOT_WIFI, meraki.NOT_ASSOCIATED, meraki.NOT_HEARD, mist.OTHER_TOPIC),
        *(reports.NO_STATUS, reports.NOT_WIFI, reports.SKEWED, sessions.AFTER_STOP),
        *(mapped.LEFT_OUT, mapped.OTHER_TOPIC, trackers.NOT_LOCATION, trackers.SHARED_ID),
        *(trackers.OUTDATED, AT_EXCLUDED_PLACE, "device is excluded"),
    ]
    faults = [records.NOT_JSON, syslog.NO_SENDER, clock.NO_ZONE, trackers.ENCRYPTED]
    faults += [reports.NO_CLIENT, meraki.OLD_VERSION, "ts is in the future"]
    rejects = filter(is_reject, ordinary + faults)
    assert [reason for reason in rejects if not re.fullmatch(EXPECTED, reason)] == faults
    assert f'"{EXPECTED}"' in (ROOT / "deploy" / "prometheus" / "rules.yml").read_text()


@pytest.mark.parametrize(
    ("steps", "unwell"),
    [
        ([(1, 0, 9)], False),
        ([(1, 50, 50)], False),
        ([(1, 49, 51)], True),
        ([(1, 0, 1000), (300, 0, 0)], True),
        ([(1, 0, 1000), (302, 0, 0)], False),
        ([(1, 0, 1000), (40, 10, 0)], False),
        ([(1, 1000, 0), (40, 0, 10)], True),
        ([(minute * 60, 0, 1) for minute in range(1, 11)], True),
    ],
)
def test_a_feed_is_judged_on_its_latest_records_and_not_on_its_past(steps, unwell):
    rejections, events, faults = Rejections(), 10**6, 10**7
    for now_s, more_events, more_faults in [(0, 0, 0), *steps]:
        events, faults = events + more_events, faults + more_faults
        feeds = [{"feed": "a", "events": events}, {"feed": "busy", "events": now_s * 1000}]
        said = rejections.review(now_s, feeds, [("a", "not valid JSON", faults)])
    assert bool(said) == unwell
