import json

import pytest

from mobstream.datadir import FORMAT, DataDir
from mobstream.errors import UserError
from tests.support.field import join


@pytest.fixture
def used(field):
    site = field("timezone=Europe/Berlin", key=None)
    return site.replay([join("09:00", "02:00:5e:10:00:01", "A")]).data


def test_settings_that_give_data_meaning_are_remembered(used):
    assert used.settings({}).timezone == "Europe/Berlin"
    with pytest.raises(UserError, match='timezone = "Europe/Berlin"'):
        used.settings({"timezone": "UTC"})
    with pytest.raises(UserError, match=r"privacy\.pseudonymise = true"):
        used.settings({"pseudonymise": False})


def test_they_may_change_until_there_are_events(field):
    assert field("timezone=Europe/Berlin").data.settings({"timezone": "UTC"}).zone == "UTC"


def test_the_key_is_private_and_never_made_anew(used):
    key = used.path / "pseudonym.key"
    assert key.stat().st_mode & 0o777 == 0o600
    key.write_text("another key of enough length")
    with pytest.raises(UserError, match="not the pseudonym key"):
        used.remember(used.settings({}))
    key.unlink()
    with pytest.raises(UserError, match="is missing"):
        used.remember(used.settings({}))
    assert not key.exists()


def test_a_newer_format_is_refused(used):
    stamp = json.loads(used.stamp_file.read_text())
    used.stamp_file.write_text(json.dumps(stamp | {"format": FORMAT + 1}))
    with pytest.raises(UserError, match="upgrade mobstream"):
        DataDir.create(used.path)


def test_only_one_process_owns_it(used):
    with used.owned(), pytest.raises(UserError, match="another mobstream"), used.owned():
        pass


def test_a_config_file_resets_what_it_leaves_out_but_never_loosens_privacy(field):
    site = field("contacts.radius_m=5", "privacy.exclude_places=clinic", "retention.results=365d")
    kept, reset = (site.data.settings({}, complete=complete) for complete in (False, True))
    assert (kept.radius_m, reset.radius_m) == (5, 100)
    assert (reset.exclude_places, reset.results_kept_ms) == (("clinic",), kept.results_kept_ms)
