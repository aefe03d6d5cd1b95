"""Run benchmarks, each beside its peer, and write their tables into the docs.

python -m benchmarks [NAME...]

A table goes between `<!-- benchmarks.NAME -->` and `<!-- end -->`, on a page of docs/evaluation/.
"""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
SPEED = ("duckdb_replay", "replay", "mqtt", "scaling", "commands", "feeds", "memory")
SPEED += ("feed_replays",)
OTHERS = ("latency", "cluster", "web", "embedding", "positioning", "mannheim", "tracking", "groups")
OTHERS += ("signals", "routing", "alerts", "live_alerts", "findings", "chaos", "soak")
OTHERS += ("revisions", "campus", "incidents", "movement", "routing_dtn7", "unsurveyed")


def write_into_docs(name, table):
    place = re.compile(rf"(<!-- benchmarks\.{name} -->\n).*?(<!-- end -->)", re.DOTALL)
    for page in (ROOT / "docs").rglob("*.md"):
        if place.search(text := page.read_text()):
            page.write_text(place.sub(lambda found: f"{found[1]}{table}{found[2]}", text))
            print(f"Written into {page.relative_to(ROOT)}.")


def main(names):
    if unknown := set(names) - {*SPEED, *OTHERS}:
        sys.exit(f"no benchmark is named {unknown.pop()}; there are {', '.join(SPEED + OTHERS)}")
    failed = []
    for name in names or SPEED + OTHERS:
        print(f"\n# {name}", flush=True)
        command = [sys.executable, "-m", f"benchmarks.{name}"]
        done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
        print(done.stdout, flush=True)
        if done.returncode:
            failed.append(name)
        else:
            write_into_docs(name, done.stdout)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main(sys.argv[1:])
