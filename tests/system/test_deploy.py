"""The files in deploy/: the broker's run for real, the others' settings, and the installer."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import paho.mqtt.client as mqtt
import pytest
import yaml

from mobstream.intake.messages import MAX_MESSAGE_BYTES
from mobstream.settings.declarations import KEYS, Settings
from mobstream.settings.loading import given_settings, variable
from tests.conftest import ROOT, missing
from tests.docs.pages import PAGES
from tests.support import vendors
from tests.support.field import at, fix, lines, stay
from tests.support.processes import MOBSTREAM, MOSQUITTO, Mosquitto, free_port, request, wait_until

DEPLOY = ROOT / "deploy"
IN, STATUS = "mobstream/campus/in/wifi", "mobstream/campus/status"
SITE, DEVICE = "mobstream/campus/out/site/windows", "mobstream/campus/out/device/nodes"
ROUTES = "mobstream/campus/out/device/packed_routes"
OTHER_SITE = "mobstream/elsewhere/in/wifi"
DROPPED = "$SYS/broker/publish/messages/dropped"
MERAKI, TRACCAR = "meraki/v1/mr/N_1/ap/wifi/client", "positions"
ESPRESENSE, OWNTRACKS = "espresense/devices/tag/hall", "owntracks/sender-owntracks/phone"
VENDORS = {"meraki": MERAKI, "traccar": TRACCAR, "espresense": ESPRESENSE, "owntracks": OWNTRACKS}
VENDORS["hostapd"] = "wifi-logs/heron"
ALIAS = "espresense/settings/tag/config"
WRITES = {
    **{f"sender-{vendor}": {topic} for vendor, topic in VENDORS.items()},
    "sender-espresense": {ESPRESENSE, ALIAS},
    "sender-campus": {IN},
    "aggregate-reader": set(),
    "device-reader": set(),
    "route-reader": set(),
    "mobstream": {SITE, DEVICE, ROUTES, STATUS},
}
READS = {
    **{f"sender-{vendor}": set() for vendor in VENDORS},
    "sender-espresense": {ALIAS},
    "sender-campus": set(),
    "aggregate-reader": {SITE, STATUS},
    "device-reader": {SITE, DEVICE, ROUTES, STATUS},
    "route-reader": {ROUTES},
    "mobstream": {IN, DROPPED, STATUS, *VENDORS.values()},
}


def make_secrets(folder, *names):
    if not shutil.which("openssl"):
        missing("openssl is not installed")
    subprocess.run([DEPLOY / "make-secrets.sh", folder, *names], check=True, capture_output=True)
    return {file.name: file.read_text() for file in folder.rglob("*") if file.is_file()}


class ShippedBroker(Mosquitto):
    """deploy/mosquitto with other paths, on a free port of loopback."""

    def __init__(self, folder):
        self.port, self.folder, self.secrets = free_port(), folder, folder / "secrets"
        make_secrets(self.secrets)
        config = (DEPLOY / "mosquitto" / "mosquitto.conf").read_text()
        assert re.findall(r"(?m)^(?:listener|port) .*", config) == ["listener 8883"]
        for shipped, here in {
            "listener 8883": f"listener {self.port} 127.0.0.1",
            " /mosquitto/secrets/": f" {self.secrets}/broker/",
            " /mosquitto/config/": f" {DEPLOY}/mosquitto/",
            " /mosquitto/data/": f" {folder}/",
        }.items():
            assert shipped in config
            config = config.replace(shipped, here)
        # As root it would otherwise become a user who cannot read the test's folder.
        (folder / "mosquitto.conf").write_text(config + "user root\n" * (os.geteuid() == 0))
        self.start()

    def password(self, user):
        return (self.secrets / f"{user}.password").read_text().strip()

    def kill_once_saved(self, payload):
        saved = self.folder / "mosquitto.db"
        wait_until(lambda: saved.exists() and payload in saved.read_bytes(), "an autosave", 20)
        self.process.kill()
        self.process.wait()


class Client:
    """Speaks MQTT 5, in which the broker says when it refuses a message."""

    def __init__(self, broker, user, password, tls=True):
        self.received, self._reasons, self._granted, answers = [], {}, [], []
        self._client = client = mqtt.Client(
            mqtt.CallbackAPIVersion.VERSION2, protocol=mqtt.MQTTv5, reconnect_on_failure=False
        )
        if tls:
            client.tls_set(str(broker.secrets / "ca.crt"))
        if user:
            client.username_pw_set(user, password)
        client.on_connect = lambda _c, _d, _f, reason, _p: answers.append(str(reason))
        client.on_disconnect = lambda *_: answers.append("Disconnected")
        client.on_publish = lambda _c, _d, mid, reason, _p: self._reasons.update({mid: reason})
        client.on_subscribe = lambda *_: self._granted.append(True)
        client.on_message = lambda _c, _d, message: self.received.append(message)
        client.connect("127.0.0.1", broker.port)
        client.loop_start()
        self.answer = wait_until(lambda: answers, "the broker's answer")[0]
        self._answers = answers

    def subscribe(self, *topics):
        """Also a barrier: what the broker had for this client before has arrived afterwards."""
        self._granted.clear()
        self._client.subscribe([(topic, 1) for topic in topics])
        wait_until(lambda: self._granted, "the subscription")
        return self

    def publish(self, topic, *payloads, retain=False):
        """Whether the broker took them all."""
        self._reasons.clear()  # Message ids are used again.
        mids = {self._client.publish(topic, payload, 1, retain).mid for payload in payloads}
        # paho's `is_connected` stays true when it is the broker that says DISCONNECT.
        wait_until(
            lambda: mids <= set(self._reasons) or "Disconnected" in self._answers, "the answers"
        )
        return all(mid in self._reasons and not self._reasons[mid].is_failure for mid in mids)

    def topics(self):
        return {message.topic for message in self.received}

    def rows(self, topic):
        bodies = [json.loads(m.payload) for m in self.received if m.topic == topic]
        return [row for body in bodies for row in body["rows"]]

    def close(self):
        self._client.disconnect()
        self._client.loop_stop()


@pytest.fixture
def broker(tmp_path, cleanup):
    if not MOSQUITTO:
        missing("Mosquitto is not installed; on Debian, apt-get install mosquitto")
    server = ShippedBroker(tmp_path / "broker")
    cleanup.callback(server.stop)
    return server


@pytest.fixture
def login(broker, cleanup):
    def connect(user):
        client = cleanup.enter_context(closing(Client(broker, user, broker.password(user))))
        assert client.answer == "Success"
        return client

    return connect


@pytest.fixture
def deployed(tmp_path, broker, start):
    """Starts the service with the environment that compose.yaml gives it."""
    compose = yaml.safe_load((DEPLOY / "compose.yaml").read_text())
    service = compose["services"]["mobstream"]
    here = {
        f"/run/secrets/{name}": broker.folder / compose["secrets"][name]["file"]
        for name in service["secrets"]
    }
    here["/etc/mobstream/mobstream.toml"] = DEPLOY / "mobstream.toml"
    here["mqtts://mosquitto:8883"] = f"mqtts://127.0.0.1:{broker.port}"
    here["0.0.0.0"] = "127.0.0.1"
    here["[]"] = "[]"
    environment = {name: str(here[value]) for name, value in service["environment"].items()}
    environment["MOBSTREAM_DATA_DIR"] = str(tmp_path / "data")
    return lambda: start(*MOBSTREAM, "run", env=os.environ | environment).wait_for("listening on")


def test_each_role_can_do_its_part_and_no_more(login):
    acl = (DEPLOY / "mosquitto" / "acl").read_text()
    assert set(re.findall(r"(?m)^user (.*)", acl)) == set(WRITES)
    clients = {user: login(user).subscribe("#", "$SYS/#") for user in WRITES}
    topics = (IN, OTHER_SITE, SITE, DEVICE, STATUS, DROPPED, "mobstream/campus/other", "other")
    topics += (*VENDORS.values(), "owntracks/another/phone", ALIAS, ROUTES)
    written = {
        user: {topic for topic in topics if client.publish(topic, user)}
        for user, client in clients.items()
    }
    assert written == WRITES
    wait_until(lambda: DROPPED in clients["mobstream"].topics(), "the count of drops")
    assert {user: c.subscribe(STATUS).topics() for user, c in clients.items()} == READS


def test_the_documented_topics_pass_the_acl_and_give_events(tmp_path, broker, login):
    """Each page's subscription, with hostapd's and ESPresense's commands as the pages give them."""
    if not shutil.which("mosquitto_pub"):
        missing("mosquitto_pub is not installed; on Debian, apt-get install mosquitto-clients")

    def run(page, program, user, text=""):
        (command,) = re.findall(rf"{program} [^>\n]*", PAGES[page].replace("\\\n", ""))
        here = f"-h 127.0.0.1 -p {broker.port} --cafile {broker.secrets}/ca.crt -u {user}"
        words = shlex.split(f"{command.replace('broker.example', '127.0.0.1')} {here}")
        words += ["-P", broker.password(user), *(["-C", "1"] if program.endswith("sub") else [])]
        return subprocess.run(words, input=text, capture_output=True, text=True, timeout=200).stdout

    pages = {"hostapd": "hostapd", "meraki-mqtt": "meraki"}
    pages |= {name: name for name in ("owntracks", "traccar", "espresense")}
    filters = {
        name: re.search(r'topic = "(.*?)"', PAGES[f"docs/feeds/{page}.md"])[1]
        for name, page in pages.items()
    }
    service = login("mobstream").subscribe(*filters.values())
    line = (
        "Mon Jan  6 09:00:00 2025 daemon.notice hostapd: wlan0: AP-STA-CONNECTED 02:00:5e:10:00:01"
    )
    run("docs/feeds/hostapd.md", "mosquitto_pub", "sender-hostapd", line + "\n")
    for name in pages.keys() - {"hostapd"}:
        ((topic, payload),) = vendors.samples(name, 1)
        topic = topic.replace("volunteer0", "sender-owntracks")
        assert login(f"sender-{pages[name]}").publish(topic, payload)
    wait_until(lambda: len(service.received) == len(pages), "every message")
    for name, wanted in filters.items():
        (message,) = (m for m in service.received if mqtt.topic_matches_sub(wanted, m.topic))
        records, rejects = vendors.read(vendors.feed_named(name), message.payload, message.topic)
        assert (vendors.validated(records), rejects) == ((1, {}), {})

    # Retained, so that it waits for the recorder.
    assert login("sender-espresense").publish(ESPRESENSE, '{"rssi":-70,"var":nan}', retain=True)
    recorded = run("docs/feeds/espresense.md", "mosquitto_sub", "mobstream")
    live = recorded.replace('"retain":1', '"retain":0').encode()
    (scan,), _ = vendors.read(vendors.feed_named("espresense"), live, live=False)
    assert (scan["device"], scan["rssi"]) == ("tag", {"hall": -70})
    assert abs(scan["ts"] - time.time()) < 3600


def test_a_login_needs_its_own_password_and_tls(broker):
    def answer(*arguments, **more):
        with closing(Client(broker, *arguments, **more)) as client:
            return client.answer

    right = broker.password("mobstream")
    assert answer("mobstream", right) == "Success"
    for user, password in [(None, None), ("mobstream", None), ("device-reader", right)]:
        assert answer(user, password) == "Not authorized"
    assert answer("mobstream", right, tls=False) == "Disconnected"


def test_the_largest_message_passes_and_a_much_larger_one_does_not(login):
    service = login("mobstream").subscribe(IN)
    assert not login("sender-campus").publish(IN, bytes(MAX_MESSAGE_BYTES + (2 << 20)))
    assert login("sender-campus").publish(IN, bytes(MAX_MESSAGE_BYTES))
    [message] = wait_until(lambda: service.received, "the message")
    assert len(message.payload) == MAX_MESSAGE_BYTES


def test_a_backlog_outlives_the_broker_and_its_results_reach_the_right_readers(
    tmp_path, broker, login, deployed
):
    deployed().stop()
    backlog = [lines([stay("09:00", f"d{n}", f"ap{n // 5}", 600)]) for n in range(2500)]
    assert login("sender-campus").publish(IN, *backlog[:1200])
    broker.kill_once_saved(backlog[1199])
    broker.start()
    assert login("sender-campus").publish(IN, *backlog[1200:])
    broker.stop()
    broker.start()
    tuesday = fix(at("09:00", 1), "d0", lat=52.1, lon=9.2)
    assert login("sender-campus").publish(IN, lines([tuesday]))

    aggregates, devices = (
        login(f"{kind}-reader").subscribe("#") for kind in ("aggregate", "device")
    )
    service = deployed()
    [window] = wait_until(lambda: aggregates.rows(SITE), "the window")
    assert (window["events"], window["nodes"]) == (2500, 2500)
    wait_until(lambda: devices.rows(SITE), "the window")
    assert len(devices.rows(DEVICE)) == 2500
    wait_until(lambda: devices.rows("mobstream/campus/out/device/positions"), "the position")
    for file, status in (("http.token", 403), ("http-device.token", 200)):
        token = (broker.secrets / file).read_text().strip()
        assert request(f"{service.url}/api/nodes", token).status == status
        assert token not in service.log
    service.stop()
    heard = aggregates.subscribe(STATUS).topics()
    assert {topic for topic in heard if "/out/site/" not in topic} == {STATUS}
    assert broker.password("mobstream") not in service.log
    assert not list((tmp_path / "data").rglob("pseudonym.key"))


def test_secrets_are_random_private_and_kept(tmp_path):
    first, other = make_secrets(tmp_path / "a", "mqtt.example.org"), make_secrets(tmp_path / "b")
    assert len({*first.values(), *other.values()}) == len(first) + len(other)
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o700
    (tmp_path / "a" / "device-reader.password").unlink()
    again = make_secrets(tmp_path / "a")
    changed = {name for name in first if first[name] != again[name]}
    assert changed == {"device-reader.password", "passwords"}


def test_every_variable_that_is_named_is_a_setting():
    files = [
        file
        for file in [*DEPLOY.rglob("*"), ROOT / "docs" / "guides" / "deploy.md"]
        if file.is_file() and DEPLOY / "secrets" not in file.parents
    ]
    named = {name for file in files for name in re.findall(r"MOBSTREAM_\w+", file.read_text())}
    assert named - set(map(variable, KEYS.values())) == {"MOBSTREAM_CONFIG", "MOBSTREAM_DATA_DIR"}


def test_the_site_file_is_accepted_with_its_examples_switched_on(tmp_path):
    file = tmp_path / "mobstream.toml"
    file.write_text(re.sub(r"(?m)^# ([\w.]+ = )", r"\1", (DEPLOY / "mobstream.toml").read_text()))
    given = given_settings(file, [], {}).common
    assert {"timezone", "inventory"} <= set(given)
    assert Settings(**given).site == "campus"


def test_compose_and_systemd_open_a_cluster_port_only_behind_the_firewall():
    service = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["mobstream"]
    assert [port.rpartition(":")[2] for port in service["ports"]] == ["8750"]
    assert given_settings(None, [], service["environment"]).common["addresses"] == ()
    unit, drop_in, rules = (
        (DEPLOY / "systemd" / name).read_text()
        for name in ("mobstream.service", "cluster.conf", "cluster.nft")
    )
    [port] = re.findall(r"(?m)^SocketBindDeny=(\d+)$", unit)
    assert f"\nSocketBindAllow={port}\n" in drop_in
    assert "\nExecStartPre=+/usr/sbin/nft -f /etc/mobstream/cluster.nft\n" in drop_in
    assert f"tcp dport {port} drop\n" in rules


def test_the_cluster_settings_are_accepted_and_name_the_pods_and_their_files(tmp_path):
    manifests = yaml.safe_load_all((DEPLOY / "kubernetes" / "mobstream.yaml").read_text())
    kinds = {manifest["kind"]: manifest for manifest in manifests}
    file = tmp_path / "mobstream.toml"
    file.write_text(kinds["ConfigMap"]["data"]["mobstream.toml"])
    given = given_settings(file, [], {"MOBSTREAM_CLUSTER_PROCESS": "1"})
    north, south = (Settings(**values) for values in given.sites.values())
    assert (north.owner, south.owner, south.process) == (0, 1, 1)

    names, spec = kinds["StatefulSet"]["metadata"], kinds["StatefulSet"]["spec"]
    [container] = spec["template"]["spec"]["containers"]
    port = container["ports"][0]["containerPort"]
    domain = f"{spec['serviceName']}.{names['namespace']}.svc.cluster.local"
    pods = (f"{names['name']}-{index}.{domain}:{port}" for index in range(spec["replicas"]))
    assert south.addresses == tuple(pods)
    allowed, scraped = kinds["NetworkPolicy"]["spec"]["ingress"]
    assert allowed["from"] == [{"podSelector": spec["selector"]}]
    assert allowed["ports"] == [{"protocol": "TCP", "port": port}]
    assert scraped["ports"] == [{"protocol": "TCP", "port": south.http_port}]
    assert container["ports"][1] == {"name": "http", "containerPort": south.http_port}
    for probe in ("readinessProbe", "livenessProbe"):
        assert container[probe]["httpGet"]["port"] == "http"
    mounts = {Path(mount["mountPath"]) for mount in container["volumeMounts"]}
    secrets = (south.password_file, south.ca_file, south.key_file)
    secrets += (south.token_file, south.device_token_file)
    assert {Path(secret).parent for secret in secrets} <= mounts


# Stands in for an interpreter. The installer's questions are answered by real Python, under
# another version number; making an environment and installing into it are only imitated.
PYTHON = """#!/bin/sh
case "$1 $2" in
"-c import pip") ;;
"-c import ensurepip") {has_pip} ;;
"-c import pip;"*) {has_pip} && echo pip ;;
-c*) code=$2; shift 2; exec {real} -ISc "import sys, venv; sys.version_info = {version}
$code" "$@" ;;
"-m venv") mkdir -p "$3/bin"; ln -s "$0" "$3/bin/python"; echo "$0" >"$3/pyvenv.cfg" ;;
"-m pip") case "$*" in *uv==*) cp "$HOME/uv" "${{0%/*}}" ;; *) echo "$*" >>"$HOME/pip" ;; esac ;;
esac
"""
UV = """#!/bin/sh
[ "$2" = install ] && [ -e "$HOME/mirror/python" ] || exit 2
mkdir -p "$UV_PYTHON_INSTALL_DIR/cpython-3.12.0/bin"
cp "$HOME/mirror/python" "$UV_PYTHON_INSTALL_DIR/cpython-3.12.0/bin/python3.12"
"""


class Machine:
    """A PATH with only the Pythons that a test puts there, and with no way to the network."""

    def __init__(self, home):
        self.home, self.folder = home, home / "an environment"
        self.downloaded = self.folder / "python/cpython-3.12.0/bin/python3.12"
        (home / "tools").mkdir()
        for name in ("cat", "cp", "dirname", "ln", "mkdir", "mktemp", "rm", "tr"):
            (home / "tools" / name).symlink_to(shutil.which(name))
        self.program("uv", UV)
        self.python("mirror/python", 12)

    def program(self, name, text):
        file = self.home / name
        file.parent.mkdir(exist_ok=True)
        file.write_text(text)
        file.chmod(0o755)
        return file

    def python(self, name, minor, has_pip="true"):
        real = shlex.quote(sys.executable)
        return self.program(name, PYTHON.format(real=real, version=(3, minor), has_pip=has_pip))

    def install(self, *options, **variables):
        path = ":".join(str(self.home / name) for name in ("first", "second", "tools"))
        return subprocess.run(
            ["/bin/sh", DEPLOY / "install.sh", *options, self.folder],
            env={"HOME": str(self.home), "PATH": path, **variables},
            capture_output=True,
            text=True,
        )

    def chosen(self, **variables):
        done = self.install(**variables)
        assert done.returncode == 0, done.stderr
        return Path((self.folder / "pyvenv.cfg").read_text().strip())

    def refusal(self, *options, **variables):
        done = self.install(*options, **variables)
        assert done.returncode == 1
        assert not list(self.folder.glob(".setup.*"))
        return done.stderr


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.mark.parametrize(
    ("minors", "wanted"),
    [
        ({"first/python3": 11, "first/python3.12": 12}, "first/python3"),
        ({"first/python3": 13, "second/python3.12": 12}, "second/python3.12"),
        ({"first/python3": 14, "first/python": 10, "second/python3": 11}, "second/python3"),
    ],
)
def test_the_installer_downloads_no_python_where_one_will_do(machine, minors, wanted):
    for name, minor in minors.items():
        machine.python(name, minor)
    assert machine.chosen() == machine.home / wanted
    assert not machine.downloaded.exists()
    assert f"--constraint {ROOT}/constraints.txt {ROOT}\n" in (machine.home / "pip").read_text()


@pytest.mark.parametrize("has_uv", [False, True])
def test_the_installer_otherwise_puts_python_in_the_environment(machine, has_uv):
    if has_uv:
        machine.program("first/uv", UV)
    else:
        machine.python("first/python3", 13)
    assert machine.chosen() == machine.downloaded


def test_the_installer_keeps_an_environment_until_its_python_is_replaced(machine):
    system = machine.python("first/python3", 11)
    assert machine.chosen() == system
    machine.program("an environment/bin/mobstream", "")
    assert machine.chosen(PYTHON=str(machine.python("second/other", 12))) == system
    machine.python("first/python3", 13)
    assert machine.chosen() == machine.downloaded


def test_the_installer_says_why_it_cannot_go_on(machine):
    assert "no uv, and no Python 3" in machine.refusal()
    machine.python("first/python3", 13, has_pip="false")
    assert "python3-venv" in machine.refusal()
    machine.python("first/python3", 13)
    assert "is not Python 3.11 or 3.12" in machine.refusal(PYTHON="python3")
    assert "The service cannot reach" in machine.refusal("--service")
    (machine.home / "mirror/python").unlink()
    assert "UV_PYTHON_INSTALL_MIRROR" in machine.refusal()
    (machine.folder / "notes.txt").touch()
    assert "holds other files" in machine.refusal()
