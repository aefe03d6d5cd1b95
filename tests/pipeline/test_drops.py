from mobstream.pipeline.health import drop_alert


def test_only_a_rise_since_we_last_looked_is_an_alert(field):
    progress = field().progress
    alerts = [drop_alert(progress, count) for count in (40, 40, 45, 0, 7, 2)]
    assert [alert and alert.reason.split()[3] for alert in alerts] == [
        None,
        None,
        "5",
        None,
        "7",
        "2",
    ]
