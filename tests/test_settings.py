import pytest

from mobstream.errors import UserError
from mobstream.files import read_secret
from mobstream.settings.declarations import DECLARATIONS, Settings, setting
from mobstream.settings.loading import given_settings


def test_set_beats_the_environment_which_beats_the_file(tmp_path):
    file = tmp_path / "site.toml"
    file.write_text('site = "a"\ninventory = "aps.csv"\n[window]\ngrace = "1m"\nlength = "1h"\n')
    environment = {"MOBSTREAM_SITE": "b", "MOBSTREAM_WINDOW_GRACE": "2m", "MOBSTREAM_DATA": "x"}
    settings = Settings(**given_settings(file, ["site=c"], environment).common)
    assert (settings.site, settings.grace_ms, settings.window_ms) == ("c", 120_000, 3_600_000)
    assert settings.inventory == str(tmp_path / "aps.csv")


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("window.lenght=1h", "did you mean window.length"),
        ("radius_m=5", "did you mean contacts.radius_m"),
        ("window.length=7h", "divides a day"),
        ("window.grace=15", "with its unit"),
        ("timezone=CEST", "IANA"),
        ("site=a/#", "letters"),
        ("contacts.radius_m=nan", "metres"),
        ("contacts.max_neighbours=1.5", "whole number"),
        ("privacy.pseudonymise=maybe", "true or false"),
        ("timezone", "key=value"),
    ],
)
def test_a_mistake_is_named(assignment, message):
    with pytest.raises(UserError, match=message):
        given_settings(None, [assignment], {})


def test_secrets_stay_out_of_the_journal_and_of_logs():
    settings = Settings(**given_settings(None, ["mqtt.password=hunter2"], {}).common)
    assert "hunter2" not in f"{settings} {settings.for_journal()}"


def test_a_new_setting_enters_a_digest_only_when_it_is_changed(monkeypatch):
    before = Settings().for_digest()
    new = setting("contacts.new", 3, int, "Stays and contacts", help="New")
    monkeypatch.setitem(DECLARATIONS, "new", new.metadata["declaration"])
    monkeypatch.setattr(Settings, "new", new.default, raising=False)
    settings = Settings()
    vars(settings)["new"] = 3
    assert settings.for_digest() == before
    vars(settings)["new"] = 4
    assert settings.for_digest() == before | {"new": 4}


def test_a_stored_record_may_lack_a_setting():
    record = Settings(radius_m=5, walks=9).for_journal()
    del record["walks"]
    assert Settings.from_json(record) == Settings(radius_m=5)


def test_a_secret_file_may_be_saved_on_windows(tmp_path):
    file = tmp_path / "secret"
    file.write_bytes(b"\xef\xbb\xbf two words \r\n")
    assert (read_secret(file), read_secret(file, keep_spaces=True)) == ("two words", " two words ")
    file.write_text("two words", "utf-16")
    with pytest.raises(UserError, match="UTF-8"):
        read_secret(file)
