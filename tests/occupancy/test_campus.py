from tests.support.campus import replay, simulate


def test_a_small_messy_campus_is_counted_within_bounds(tmp_path):
    simulate(tmp_path, "--people", 150, "--days", 22, "--seed", 3, form="json")
    results = replay(tmp_path, "data", "analyses=[]", feed="events")
    assert (
        results.people_error("building") < 0.10 < 0.3 < results.people_error("building", "devices")
    )
    assert results.people_error("room") < 0.13
    assert max(results.wrong_roles().values()) < 0.05
    # Chance alone moves a building of 20 people by more than the 10% that a large campus keeps to.
    assert all(usual < min(0.2, last_week) for usual, last_week in results.usual_errors().values())
    assert results.marked_share() < 0.01
    assert (marked := results.incidents_marked()) and all(marked)
