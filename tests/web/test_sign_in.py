"""The token that a first start makes, sign-in links, and sessions."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlencode

import pytest

from mobstream.model.tables import table_names
from mobstream.results.archive import back_up
from mobstream.results.tables import device_columns
from mobstream.settings.declarations import Settings
from mobstream.web import access as sessions
from mobstream.web.access import LINK_S, SESSION_S, Access, Guard, sign_in_link, stored_token
from mobstream.web.frame import PAGES
from tests.support.processes import MOBSTREAM, cli, request
from tests.web.site import AGGREGATES, DEVICES, PAIR, small_site

NOW = 1_800_000_000
BOTH = Settings(token=AGGREGATES, device_token=DEVICES)


def cookie_of(reply):
    assert reply.status == 303, reply.text
    return reply.headers["Set-Cookie"].partition(";")[0]


def test_with_no_settings_and_behind_nginx_devices_need_the_token(tmp_path, start, nginx):
    with closing(small_site(tmp_path / "data")) as site:
        service = start(*MOBSTREAM, "serve", "--data", site.data.path)
        proxy = nginx(service.url)
        back_up(site.archive, tmp_path / "backup")
    file = site.data.path / "http-device.token"
    token = file.read_text().strip()
    assert file.stat().st_mode & 0o777 == 0o600
    assert not list((tmp_path / "backup").rglob("*token*"))
    for url in (service.url, proxy.url):
        for table in table_names():
            reply = request(f"{url}/api/{table}")
            assert reply.status == (403 if device_columns(table) and table != "alerts" else 200)
            assert "phone-" not in reply.text
        for path in (*PAGES, "/metrics", "/healthz", f"/device?device={PAIR[0]}"):
            text = request(url + path).text
            assert not [word for word in ("phone-", token, service.link[-32:]) if word in text]
        assert request(f"{url}/api/routes/decide", body="{}").status == 403
        assert request(f"{url}/api/stays?device={PAIR[0]}").status == 403
        assert request(f"{url}/api/stays?device={PAIR[0]}", token).json["rows"]
    signed_in = request(service.link.replace(service.url, proxy.url))
    assert signed_in.headers["Location"] == "./"
    assert request(f"{proxy.url}/api/stays", Cookie=cookie_of(signed_in)).json["rows"]
    assert request(f"{proxy.url}/api/stays", service.link.partition("=")[2]).status == 401
    assert "give its address" in cli("link", "--data", site.data.path, status=1).stderr
    link = cli("link", f"{proxy.url}/map?path=x", "--data", site.data.path).stdout.strip()
    assert (again := request(link)).headers["Location"] == "./map?path=x"
    assert "Sign out" in request(f"{proxy.url}/map?path=x", Cookie=cookie_of(again)).text
    closed = request(f"{proxy.url}/map?path=x").text
    assert "Sign out" not in closed
    assert 'href="./map?path=x&amp;sign-in="' in closed
    assert token not in service.log + proxy.log_file.read_text()


def test_signing_out_or_in_again_ends_that_session_and_no_other(served):
    def sign_in(**headers):
        form = urlencode({"token": DEVICES})
        return cookie_of(request(f"{served.url}/sign-in", body=form, **headers))

    first, second, third = sign_in(), sign_in(), sign_in()
    request(f"{served.url}/sign-out", body="", Cookie=first)
    fourth = sign_in(Cookie=third)
    cookies = (first, second, third, fourth)
    statuses = [request(f"{served.url}/api/stays", Cookie=cookie).status for cookie in cookies]
    assert statuses == [401, 200, 401, 200]


def test_an_old_link_asks_for_the_token_and_then_leads_to_its_page(served):
    old = sign_in_link(f"{served.url}/place?name=a%26b", DEVICES, 1)
    refused = request(old)
    assert (refused.status, refused.headers["Set-Cookie"]) == (403, None)
    assert "has expired" in refused.text
    signed_in = request(old, body=urlencode({"token": DEVICES}))
    for reply in (signed_in, request(old, Cookie=cookie_of(signed_in))):
        assert reply.headers["Location"] == "./place?name=a%26b"


def test_a_link_works_only_unchanged_for_its_time_and_with_its_token(tmp_path):
    def opens(code, now=NOW):
        return Guard(Settings(), tmp_path, lambda: now).of_link(code)

    code = Guard(Settings(), tmp_path, lambda: NOW).link_to_print("/", LINK_S).partition("=")[2]
    assert opens(code) is opens(code, NOW + LINK_S - 1) is Access.DEVICES
    assert opens(code, NOW + LINK_S) is opens(code, NOW - 365 * 86400) is Access.NONE
    for wrong in (code[:-1], code.replace("900.", "999."), "", ".", "é.é", "9" * 5000):
        assert opens(wrong) is Access.NONE
    (tmp_path / "http-device.token").unlink()
    assert opens(code) is Access.NONE


def test_the_stored_token_is_made_once_and_again_if_it_is_damaged(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        [token] = set(pool.map(stored_token, [tmp_path] * 8))
    (tmp_path / "http-device.token").write_text(token[:3])
    assert len(again := stored_token(tmp_path)) == 64
    assert again != token


@pytest.mark.parametrize("seed", range(3))
def test_sessions_agree_with_a_plain_list(tmp_path, monkeypatch, seed):
    """Through restarts, expiry and the limit, and until the token changes."""
    monkeypatch.setattr(sessions, "MAX_SESSIONS", 3)
    chance, now, issued = random.Random(seed), NOW, []
    expected = {Access.AGGREGATES: [], Access.DEVICES: []}
    for _ in range(60):
        now += chance.choice([1, 60, SESSION_S // 5])
        guard = Guard(BOTH, tmp_path, lambda now=now: now)
        ended = chance.choice(issued[-4:]) if issued and chance.random() < 0.3 else None
        guard.end_session(ended)
        for kept in expected.values():
            kept[:] = [(s, began) for s, began in kept if s != ended and now - began < SESSION_S]
        access = chance.choice(list(expected))
        issued.append(guard.start_session(access))
        expected[access] = [*expected[access], (issued[-1], now)][-3:]
        opened = {session: level for level, kept in expected.items() for session, _ in kept}
        assert {s: guard.of_session(s) for s in issued if guard.of_session(s)} == opened
    stored = [file.name for file in tmp_path.glob("*/*")]
    assert len(stored) <= 6
    assert not any(map(guard.of_session, stored))
    changed = Guard(Settings(token=DEVICES, device_token=AGGREGATES), tmp_path, lambda: now)
    assert not any(map(changed.of_session, issued))
