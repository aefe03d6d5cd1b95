"""Real headless Chromium, driven over its DevTools protocol."""

import base64
import itertools
import json
import os
import shutil
import signal
import subprocess
from contextlib import suppress

from websockets.sync.client import connect

from tests.support.processes import wait_until

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "chrome"))), None)
_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    " --disable-component-update --disable-sync --disable-dev-shm-usage --hide-scrollbars"
    " --no-proxy-server --remote-debugging-port=0"
)
_PATIENCE_S = 120
_KEYS = {"Tab": (9, ""), "Enter": (13, "\r")}


class Browser:
    def __init__(self, folder):
        command = [CHROMIUM, *_FLAGS.split(), f"--user-data-dir={folder}", "about:blank"]
        command += ["--no-sandbox"] * (os.geteuid() == 0)  # It refuses to start as root otherwise.
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL, process_group=0)
        self._numbers, self._session, self._events = itertools.count(1), {}, []
        file = folder / "DevToolsActivePort"
        wait_until(lambda: file.exists() and "devtools" in file.read_text(), "Chromium")
        port, path = file.read_text().split()
        self._socket = connect(
            f"ws://127.0.0.1:{port}{path}",
            proxy=None,
            max_size=None,
            open_timeout=_PATIENCE_S,
            ping_interval=None,
        )
        tab = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **tab, flatten=True)
        for domain in ("Runtime", "Log", "Page", "Network"):
            self.call(f"{domain}.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)
        self.resize(1280)

    def call(self, method, **parameters):
        number = next(self._numbers)
        message = {"id": number, "method": method, "params": parameters, **self._session}
        self._socket.send(json.dumps(message))
        while (answer := json.loads(self._socket.recv(_PATIENCE_S))).get("id") != number:
            self._events.append(answer)
        if "error" in answer:
            raise RuntimeError(answer["error"])
        return answer["result"]

    def value(self, script):
        found = self.call("Runtime.evaluate", expression=script, returnByValue=True)
        if "exceptionDetails" in found:
            raise RuntimeError(found)
        return found["result"].get("value")

    def wait_for(self, script):
        def value():
            with suppress(RuntimeError):  # The page may be on its way.
                return self.value(script)

        return wait_until(value, script)

    def open(self, url):
        self.value("window.old = true")
        self.call("Page.navigate", url=url)
        self.wait_for("!window.old && document.readyState === 'complete'")

    def click(self, selector, text=""):
        """Click the first such element that has the text, and wait for the page that follows."""
        found = f"[...document.querySelectorAll({selector!r})]"
        found += f".find(each => each.textContent.includes({text!r}))"
        self.wait_for(f"!!{found}")
        event = "new MouseEvent('click', {bubbles: true, cancelable: true})"
        self.value(f"window.old = true; {found}.dispatchEvent({event})")
        self.wait_for("!window.old && document.readyState === 'complete'")

    def text(self, selector="body"):
        return self.value(f"document.querySelector({selector!r}).innerText")

    def press(self, key):
        code, text = _KEYS[key]
        for kind in ("keyDown", "keyUp"):
            event = {"type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text}
            self.call("Input.dispatchKeyEvent", **event)

    def resize(self, width, height=800):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def screenshot(self, path, whole=True):
        shot = self.call("Page.captureScreenshot", captureBeyondViewport=whole)
        path.write_bytes(base64.b64decode(shot["data"]))

    def drain(self):
        """The errors that were logged and the addresses that were fetched, since the last time."""
        self.value("0")
        events, self._events = [(e.get("method"), e.get("params")) for e in self._events], []
        loud = ("Runtime.exceptionThrown", "Runtime.consoleAPICalled")
        errors = [found for kind, found in events if kind in loud]
        entries = [found["entry"] for kind, found in events if kind == "Log.entryAdded"]
        errors += [entry for entry in entries if entry["level"] in ("warning", "error")]
        requests = [found for kind, found in events if kind == "Network.requestWillBeSent"]
        return errors, {found["request"]["url"] for found in requests}

    def close(self):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._socket.close()
