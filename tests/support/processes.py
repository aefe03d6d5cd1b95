"""Real processes on loopback: the command line, the service, Mosquitto and a subscriber."""

import http.client
import io
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing
from typing import NamedTuple

import paho.mqtt.client as mqtt

from mobstream.broker import Broker, Publisher
from mobstream.datadir import DataDir
from mobstream.model.calendar import Calendar
from mobstream.results.archive import Archive
from mobstream.results.export import export
from mobstream.results.query import RowFilter

MOBSTREAM = [sys.executable, "-m", "mobstream"]
_DAEMONS = f"{os.environ.get('PATH', '')}:/usr/sbin:/usr/local/sbin"
MOSQUITTO, NGINX = (shutil.which(name, path=_DAEMONS) for name in ("mosquitto", "nginx"))


def wait_until(condition, what, timeout_s=200):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return result


def cli(*arguments, status=0, **more):
    done = subprocess.run(
        [*MOBSTREAM, *map(str, arguments)], capture_output=True, text=True, **more
    )
    assert status in (None, done.returncode), done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def exported(data, table, form="jsonl"):
    """As `mobstream export`, without the cost of starting a process."""
    data, out = DataDir.open(data), io.BytesIO()
    settings = data.settings({})
    with closing(Archive(data)) as archive:
        export(archive, RowFilter(table), form, Calendar(settings.zone, settings.window_ms), out)
    return out.getvalue().decode()


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)


def request(url, token=None, body=None, **headers):
    """A GET, or with a `body` a POST. Underscores in the headers' names become dashes."""
    address, slash, rest = url.removeprefix("http://").partition("/")
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    headers |= {"Authorization": f"Bearer {token}"} if token else {}
    with closing(http.client.HTTPConnection(address, timeout=120)) as connection:
        connection.request("GET" if body is None else "POST", slash + rest, body, headers)
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read().decode())


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Mosquitto:
    def __init__(self, folder, config="allow_anonymous true"):
        self.port, self.folder = free_port(), folder
        self.url = f"mqtt://127.0.0.1:{self.port}"
        folder.mkdir(exist_ok=True)
        (folder / "mosquitto.conf").write_text(
            f"listener {self.port} 127.0.0.1\n{config}\n"
            f"persistence true\npersistence_location {folder}/\n"
            + ("" if "max_queued_messages" in config else "max_queued_messages 0\n")
            # As root it would otherwise become a user who cannot read the test's folder.
            + ("user root\n" if os.geteuid() == 0 else "")
        )
        self.start()

    def start(self):
        with (self.folder / "log").open("a") as log:
            command = [MOSQUITTO, "-c", self.folder / "mosquitto.conf"]
            self.process = subprocess.Popen(command, stderr=log)
        wait_until(lambda: _listening(self.port) or self.process.poll() is not None, "Mosquitto")
        assert self.process.poll() is None, (self.folder / "log").read_text()

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def publish(self, payloads, topic="mobstream/campus/in/test"):
        with closing(Publisher(Broker("127.0.0.1", self.port), "")) as publisher:
            publisher.connect(retry=False)
            publisher.send((topic, payload) for payload in payloads)


class Nginx:
    """A plain `proxy_pass`, which adds no header, from `prefix` to a service of the test's own."""

    def __init__(self, folder, upstream, prefix=""):
        port = free_port()
        self.url, self.log_file = f"http://127.0.0.1:{port}{prefix}", folder / "access.log"
        folder.mkdir()
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (folder / "nginx.conf").write_text(
            "daemon off; master_process off; pid nginx.pid; events {}\n"
            f"http {{ access_log access.log; {' '.join(f'{k}_temp_path {k};' for k in kinds)}\n"
            f"server {{ listen 127.0.0.1:{port};\n"
            f"location {prefix}/ {{ proxy_pass {upstream}/; }} }} }}\n"
        )
        self.process = subprocess.Popen([NGINX, "-p", folder, "-c", "nginx.conf", "-e", "log"])
        wait_until(lambda: _listening(port) or self.process.poll() is not None, "nginx")
        assert self.process.poll() is None, (folder / "log").read_text()

    def close(self):
        self.process.terminate()
        self.process.wait()


class Subscriber:
    def __init__(self, port, topic="mobstream/#", login=None):
        self.received, ready = [], []
        self.client = mqtt.Client(
            mqtt.CallbackAPIVersion.VERSION2, f"subscriber-{id(self)}", clean_session=False
        )
        if login:
            self.client.username_pw_set(*login)
        self.client.reconnect_delay_set(1, 1)
        self.client.on_connect = lambda client, *_: client.subscribe(topic, 1)
        self.client.on_subscribe = lambda *_: ready.append(True)
        self.client.on_message = lambda _c, _d, message: self.received.append(message)
        self.client.connect("127.0.0.1", port)
        self.client.loop_start()
        wait_until(lambda: ready, "the subscription")

    def bodies(self, table):
        wanted = [m for m in self.received if "/out/" in m.topic and m.topic.endswith(f"/{table}")]
        return [json.loads(message.payload) for message in wanted]

    def rows(self, table):
        by_id = {body["id"]: body for body in self.bodies(table)}
        return [row for body in by_id.values() for row in body["rows"]]

    def statuses(self):
        return [m.payload.decode() for m in self.received if m.topic.endswith("/status")]

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()


class Service:
    def __init__(self, command, log, **more):
        self.log_file = log
        with log.open("w") as out:
            self.process = subprocess.Popen(list(map(str, command)), stdout=out, stderr=out, **more)

    @property
    def log(self):
        return self.log_file.read_text()

    @property
    def url(self):
        """Of its dashboard, with no slash at the end."""
        return re.search(r"dashboard is at (\S+)/\n", self.wait_for("dashboard is at").log)[1]

    @property
    def link(self):
        """The sign-in link that it prints when no token is set."""
        return re.search(r"sign in at (\S+)\n", self.wait_for("sign in at").log)[1]

    def wait_for(self, text, times=1, timeout_s=200):
        def said():
            ended = self.process.poll() is not None
            assert self.log.count(text) >= times or not ended, self.log
            return self.log.count(text) >= times

        wait_until(said, f"{text!r} in the log {self.log_file}", timeout_s)
        return self

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        assert self.process.wait(60) == 0, self.log
        assert "Traceback" not in self.log, self.log

    def kill(self):
        self.process.kill()
        self.process.wait()
