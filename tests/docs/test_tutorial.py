"""The tutorial, typed into a shell step by step, and compared with the output that it shows."""

import os
import re
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

from tests.docs.pages import FENCE, PAGES
from tests.support.processes import wait_until

PAGE = "docs/tutorial.md"
PSEUDONYM = re.compile(r"\bp[0-9a-f]{16}\b")
VARYING = re.compile(r"/\S*/live/|[0-9a-f]{16,}|\d+(?:[,.]\d+\b)*")
"""The reader's folder, ids and numbers."""


def steps():
    """Each shell block, with the output shown for it. The installation is left out."""
    page = PAGES[PAGE]
    found = FENCE.findall(page[page.index("\n## 2. ") :])
    for (language, text), following in pairwise(found):
        if language == "sh" and "/bin/activate" not in text:
            yield text, following[1] if following[0] == "text" else ""


def missing_lines(shown, printed):
    printed = VARYING.sub("#", printed).splitlines()
    return [line for line in VARYING.sub("#", shown).splitlines() if line not in printed]


def test_every_step_prints_what_the_tutorial_shows(tmp_path, start):
    environment = {name: value for name, value in os.environ.items() if "MOBSTREAM_" not in name}
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
    environment["MOBSTREAM_HTTP_PORT"] = "0"
    (folder := tmp_path / "tutorial").mkdir()
    shell = {"cwd": folder, "env": environment}
    printed, service = "", None

    def typed(script):
        done = subprocess.run(["bash", "-ec", script], capture_output=True, text=True, **shell)
        assert done.returncode == 0, (script, done.stderr)
        return done.stdout + done.stderr

    for script, shown in steps():
        if script.startswith(("mobstream serve", "mobstream run")):
            if service:
                service.stop()
            service = start("bash", "-c", f"exec {script}", **shell)
            printed = service.wait_for(shown.splitlines()[-1]).log
        elif script.startswith("mobstream identify"):
            printed = typed(PSEUDONYM.sub(PSEUDONYM.search(printed)[0], script))
        elif service and script.startswith(("mobstream alerts", "mobstream status")):
            # The service takes a few seconds over the new packet.
            wait_until(lambda a=shown, b=script: not missing_lines(a, typed(b)), shown, 60)
            continue
        else:
            printed = typed(script)
        assert missing_lines(shown, printed) == [], printed
    service.stop()
