from tests.support.field import join, seen, stay

DAY = [
    stay("00:00", "printer", "A", 86000),
    stay("00:00", "resident", "A", 40000),
    stay("11:10", "resident", "B", 46000),
    stay("09:00", "student", "A", 3600),
    stay("09:00", "walker", "A", 90),
]


def test_equipment_and_passers_by_are_told_from_people(field):
    roles = {row["device"]: row["role"] for row in field().replay(DAY).rows("nodes")}
    assert roles == {
        "printer": "fixed",
        "resident": "personal",
        "student": "personal",
        "walker": "passer-by",
    }


def test_they_can_be_left_out_of_the_graph_and_keep_their_stays(field):
    site = field("contacts.leave_out=fixed,passer-by").replay(DAY)
    assert (site.edges(), len(site.stays())) == ({("resident", "student"): 3600}, len(DAY))


def test_a_record_may_have_its_own_timeout_also_over_midnight_unless_its_feed_has_one(field):
    def timed_out(*settings):
        stays = field(*settings).replay(events).stays()
        return [(device, end) for device, _, _, end, why in stays if why == "timeout"]

    events = [seen("23:55", "b", "A", timeout_s=900), join("30:00", "c", "A")]
    assert timed_out() == [("b", "00:10"), ("c", "08:00")]
    assert timed_out("feeds.events.timeout=7m") == [("b", "00:02"), ("c", "06:07")]
