"""The manual's examples, run as written in a small prepared site.

Of a shell block, `mobstream` lines run unless `needs` gives a reason, and then their options must
still parse. `curl` lines go to a server of the test's own. The programs in `NOT_RUN` are skipped,
and any other fails the test, so that nothing is skipped unseen.
"""

import argparse
import gzip
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
from contextlib import redirect_stdout
from pathlib import Path

import msgspec
import pyarrow as pa
import pytest

from mobstream.cli.main import parser, run_command
from mobstream.cli.options import given
from mobstream.intake.feed_config import configured_feeds
from mobstream.positioning.survey_files import read_survey
from mobstream.settings.declarations import Settings
from mobstream.settings.loading import given_settings
from mobstream.simulate import write_survey
from tests.docs.conftest import DEVICES
from tests.docs.pages import PAGES, blocks, pages_with
from tests.support import dialects, vendors
from tests.support.field import MONDAY, join, leave, lines
from tests.support.processes import MOBSTREAM, cli, exported, request, wait_until

NOT_RUN = {
    "root": {"sudo", "useradd", "install", "sed", "systemctl", "systemd-run"},
    "an installation": {"sh", ""},  # The name of the path `.`, which activates one, is empty.
    "containers": {"cd", "docker", "kubectl"},
    "an AP or a daemon": {"uci", "logread", "dtnd"},
    "a broker": {"mosquitto_pub", "mosquitto_sub"},
    "set-up, checks and benchmarks": {"make", "run", "pip", "python", "python3", "time"},
    "secrets, or a look at a file": {"make-secrets.sh", "openssl", "head"},
}
RUN_ELSEWHERE = {
    "python": (
        "docs/guides/python.md",
        "docs/guides/reports.md",
        "docs/guides/feeds.md",
    ),
    "sh": ("docs/tutorial.md",),
    "toml": ("docs/guides/feeds.md", *(f"docs/feeds/{name}.md" for name in vendors.NAMES)),
    "json": ("docs/feeds/mapped.md",),
}
"""By test_notebook.py, test_ways_in.py, test_tutorial.py, test_documents.py and test_mapped.py."""
USUAL_SERVER = "http://127.0.0.1:8750"


def needs(options):
    """What a `mobstream` line needs that this test lacks, if anything."""
    paths = [*getattr(options, "files", []), *vars(options).values()]
    if options.command in ("run", "serve", "demo") or getattr(options, "action", "") == "dtn7":
        return "someone to stop it"
    if getattr(options, "broker", None) or getattr(options, "publish", False):
        return "a broker"
    if options.command == "status":
        return "a running service"
    if options.command == "check" and not options.files:
        return "live feeds"
    outside = any(isinstance(path, Path) and path.is_absolute() for path in paths)
    return "another system's files" if outside else None


def commands(page):
    """The page's shell commands, each as its text and its words."""
    for language, text in blocks(page, "sh", "console"):
        text = text.replace("\\\n", "")
        pending = ""
        for line in re.findall(r"^\$ (.*)" if language == "console" else r".+", text, re.MULTILINE):
            pending += line + "\n"
            try:
                words = shlex.split(pending, comments=True)
            except ValueError:  # A quote goes on in the next line.
                continue
            while words and re.match(r"[A-Z_]+=", words[0]):
                del words[0]
            if words:
                yield pending, [DEVICES[0] if word == "DEVICE" else word for word in words]
            pending = ""
        assert not pending


def options_of(words):
    """Parsed, with the file that stdout goes to. Settings in it are checked too."""
    words, out = (words[:-2], words[-1]) if words[-2:-1] == [">"] else (words, "stdout")
    words = [name for word in words for name in matching(word)]
    options = parser().parse_args(words)
    given_settings(None, options.set, {})
    return words, options, Path(out)


def matching(word):
    """As the shell expands a pattern, but only within the test's folder."""
    files = Path().glob(word) if "*" in word and not word.startswith("/") else ()
    return sorted(map(str, files)) or [word]


def arguments(line, program):
    """What the shell would pass to a program, which is not started."""
    script = f"{program}() {{ printf '%s\\0' \"$@\"; }}\n{line}"
    done = subprocess.run(["bash", "-ec", script], capture_output=True, text=True, check=True)
    return done.stdout.split("\0")[:-1]


def run_mobstream(words):
    words, options, out = options_of(words)
    if needs(options):
        return
    assert not {"broker", "webhook", "alertmanager", "addresses"} & given(options).common.keys()
    if options.command in ("replay", "rebuild"):  # They take over the process's signals.
        assert "Closed" in cli(*words).stdout
        return
    pa.array([])  # Arrow finds pandas now, before a command can hide it from this whole process.
    with out.open("w", encoding="utf-8") as file, redirect_stdout(file):
        assert not run_command(options), words


def run_curl(line, server):
    curl = argparse.ArgumentParser()
    curl.add_argument("url")
    curl.add_argument("-d")
    curl.add_argument("-H", action="append", default=[])
    options = curl.parse_args(arguments(line, "curl"))
    assert options.url.startswith(USUAL_SERVER + "/")
    headers = {"Content-Type": "application/x-www-form-urlencoded"} if options.d else {}
    headers |= dict(header.split(": ", 1) for header in options.H)
    url = server + options.url.removeprefix(USUAL_SERVER)
    reply = request(url, body=options.d and options.d.encode(), **headers)
    assert reply.status == 200, (line, reply.text)
    assert any(map(reply.json.get, ("rows", "next", "basis"))), line


def write_users_files(simulation):
    """The files that the examples take a reader to have."""
    visit = [join("09:00", "d1", "heron-2f-01"), join("09:05", "d2", "heron-2f-01")]
    visit.append(leave("10:00", "d1", "heron-2f-01"))
    write_survey(simulation, Path("survey.jsonl"))
    scans = [json.loads(line) for line in Path("survey.jsonl").read_text().splitlines()[:40]]
    aps = sorted(scans[0]["rssi"])
    wide = [["x", "y", *aps], *([s["x"], s["y"], *map(s["rssi"].get, aps)] for s in scans)]
    spectra = [["ap", *range(2400, 2416)]]
    spectra += [[f"ap{n}", *(-92 + (n * step) % 3 for step in range(16))] for n in range(12)]
    fixes = [["time", "latitude", "longitude", "accuracy"], [MONDAY, 52.1002, 9.2003, 14]]

    def captured(topic, payload):
        return lines(
            [{"tst": vendors.iso(MONDAY), "topic": topic, "retain": 0, "payload": payload}]
        )

    def table(rows):
        return "".join(",".join(map(str, row)) + "\n" for row in rows).replace("None", "").encode()

    for name, content in {
        "detail-20250106": dialects.radius_detail(visit),
        "wifi.log": dialects.hostapd(visit),
        "heron.log": dialects.hostapd(visit),
        "rooms.jsonl": captured(*vendors.espresense()),
        "phones.jsonl": captured("owntracks/wren/phone", vendors.owntracks()),
        "gps_u00.csv.gz": gzip.compress(table(fixes)),
        "site.toml": blocks("docs/feeds/mapped.md", "toml")[0].text.encode(),
        "ground-floor.csv": table(wide[:21]),
        "first-floor.jsonl.gz": gzip.compress(lines(scans[20:])),
        "train.csv": table(wide[::2]),
        "test.csv": table([wide[0], *wide[1::2]]),
        "captures.csv": table(spectra),
        "http.token": b"the token for aggregates",
        "device.token": b"the token for devices",
    }.items():
        Path(name).write_bytes(content)


@pytest.fixture(autouse=True)
def servers(tmp_path, monkeypatch):
    """Work in an empty folder, and connect to no address but those added to this set."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("MOBSTREAM_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("MOBSTREAM_HTTP_PORT", "0")
    allowed, resolve = set(), socket.getaddrinfo

    def only_ours(host, port, *more, **named):
        assert f"{host}:{port}" in allowed, "an example must stay within the test"
        return resolve(host, port, *more, **named)

    monkeypatch.setattr(socket, "getaddrinfo", only_ours)
    return allowed


def pages_to_run(language, *others):
    return [page for page in pages_with(language, *others) if page not in RUN_ELSEWHERE[language]]


@pytest.mark.parametrize("page", pages_to_run("sh", "console"))
def test_shell_examples(page, request, simulation, start, servers):
    found = list(commands(page))
    programs = {Path(words[0]).name for _, words in found}
    assert programs <= {"mobstream", "curl"}.union(*NOT_RUN.values())
    if programs & {"mobstream", "curl"}:
        write_users_files(simulation)
        # A page that brings its own events starts as a new user does, with no data directory.
        if not any(re.match("mobstream (replay|survey)", line) for line, _ in found):
            shutil.copytree(request.getfixturevalue("site")[0], "mobstream-data")
    if "curl" in programs:
        tokens = [f"--set={setting}" for setting in re.findall(r"http\.\w+_file=\S+", PAGES[page])]
        server = start(*MOBSTREAM, "serve", *tokens).url
        servers.add(server.removeprefix("http://"))
    for line, words in found:
        if words[0] == "mobstream":
            run_mobstream(words[1:])
        elif words[0] == "curl":
            run_curl(line, server)
        elif inner := re.search(r"(?:exec mobstream|--|time -v \S*) ?mobstream (.*)", line):
            options_of(shlex.split(inner[1], comments=True))


def test_the_first_event_reaches_the_service_through_a_broker(mosquitto, start, servers):
    found = list(commands("docs/reference/events.md"))
    run = next(words[1:] for _, words in found if words[:2] == ["mobstream", "run"])
    run[run.index("--broker") + 1] = mosquitto.url
    servers.add(mosquitto.url.removeprefix("mqtt://"))
    start(*MOBSTREAM, *run).wait_for("listening on")
    line = next(line for line, words in found if words[0] == "mosquitto_pub")
    sent = arguments(line, "mosquitto_pub")
    mosquitto.publish([sent[sent.index("-m") + 1].encode()], sent[sent.index("-t") + 1])
    wait_until(lambda: exported(Path("mobstream-data"), "events"), "the event to be stored")


@pytest.mark.parametrize("page", pages_to_run("python"))
def test_python_examples(page, site):
    shutil.copytree(site[0], "mobstream-data")
    names = {}
    for block in blocks(page, "python"):
        exec(block.text, names)


@pytest.mark.parametrize("page", pages_to_run("toml"))
def test_toml_examples(page):
    for block in blocks(page, "toml"):
        Path("site.toml").write_text(block.text)
        values = given_settings(Path("site.toml"), [], {})
        for own in values.sites.values() or [values.common]:
            configured_feeds(Settings(**own))


@pytest.mark.parametrize("page", pages_to_run("json"))
def test_json_examples(page, validator):
    for block in blocks(page, "json"):
        for value in msgspec.json.Decoder().decode_lines(block.text):
            if "id" in value:
                validator("messages").validate(value)
            elif "rows" in value:
                for row in value["rows"]:
                    validator(f"rows/{value['table']}").validate(row)
            elif "ts" in value:
                validator("events").validate(value)
                assert vendors.validated([value]) == (1, {})
            else:
                Path("survey.json").write_text(json.dumps(value))
                read_survey([Path("survey.json")])
