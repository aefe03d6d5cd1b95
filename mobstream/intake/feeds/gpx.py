"""The tracks in a GPX file, as GPS loggers and fitness apps write them."""

import io
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, ClassVar
from xml.parsers import expat

from mobstream.intake.feeds.feed import Feed, NotEvents, Origin, head_of
from mobstream.intake.records import CHUNK_BYTES, MAX_RECORD_BYTES, Record
from mobstream.intake.validation import EARLIEST_MS
from mobstream.model.reasons import SKIPPED

NOT_ON_A_TRACK = SKIPPED + "GPX waypoint or route point is a plan, not a fix"
NO_FIX = "no fix: the GPX point's fix is none"
_OPENS_GPX = re.compile(rb"(?:\xef\xbb\xbf)?\s*<(?:[?!].*<)?(?:\w+:)?gpx[\s>]", re.DOTALL)
# These are set by hand, far above any real file's.
_DEEPEST, _LONGEST_TEXT, _MOST_TRACKS = 64, 256, 10_000
_MOST_HELD = 100_000  # A longer track is given its device by its first so many points.
_OVERLAP_S = 60  # One logger's tracks may overlap by this much.


def is_gpx(head: bytes) -> bool:
    """Whether a file that begins with `head` is GPX."""
    return bool(_OPENS_GPX.match(head))


class Gpx(Feed):
    """GPX names no device, so the `device` option does, or else the file's name or the topic."""

    options: ClassVar[Mapping[str, Any]] = {"device": ""}

    def read(
        self, stream: io.BufferedReader, origin: Origin, rejects: Counter[str]
    ) -> Iterator[list[Record]]:
        if not is_gpx(head_of(stream)):
            raise NotEvents("not GPX in UTF-8")
        name = origin.file.name if origin.file else origin.topic.rpartition("/")[2]
        device = str(self.settings["device"]) or re.sub(r"(?i)(\.gpx)?(\.gz)?$", "", name)
        tracks, parser = _Tracks(device, rejects), expat.ParserCreate(namespace_separator=" ")
        parser.StartElementHandler, parser.EndElementHandler = tracks.begin, tracks.end
        parser.CharacterDataHandler, parser.StartDoctypeDeclHandler = tracks.text, _refuse
        fed = 0
        try:
            while chunk := stream.read(CHUNK_BYTES):
                parser.Parse(chunk)
                if (fed := fed + len(chunk)) - parser.CurrentByteIndex > MAX_RECORD_BYTES:
                    raise NotEvents("GPX with a tag of over 1 MiB")
                yield tracks.taken()
            parser.Parse(b"", True)
        except expat.ExpatError as error:
            tracks.assign()
            yield tracks.taken()
            raise NotEvents(f"damaged GPX, read up to line {error.lineno}") from None
        except (LookupError, ValueError):  # The parser does not have the declared encoding.
            raise NotEvents("not GPX in UTF-8") from None


def _refuse(*_: object) -> None:
    raise NotEvents("XML with a document type, which GPX never has")


class _Tracks:
    """Handlers for the parser. A track that runs beside an earlier one is another device's."""

    def __init__(self, device: str, rejects: Counter[str]) -> None:
        self._name, self._device = device, ""
        self._rejects, self._records, self._held = rejects, list[Record](), list[Record]()
        self._path: list[str] = []
        self._point: Record = {}
        self._spans: list[tuple[float, float]] = []
        self._first_s, self._last_s = math.inf, -math.inf

    def taken(self) -> list[Record]:
        records, self._records = self._records, []
        return records

    def begin(self, tag: str, attributes: dict[str, str]) -> None:
        self._path.append(name := tag.rpartition(" ")[2])
        if len(self._path) > _DEEPEST:
            raise NotEvents(f"XML that is nested over {_DEEPEST} deep")
        if name == "trkpt":
            self._point = {"lat": attributes.get("lat"), "lon": attributes.get("lon")}
        elif name in ("wpt", "rtept"):
            self._rejects[NOT_ON_A_TRACK] += 1

    def text(self, text: str) -> None:
        if self._path[-2:-1] == ["trkpt"] and (name := self._path[-1]) in ("time", "fix"):
            self._point[name] = (self._point.get(name, "") + text).lstrip()[:_LONGEST_TEXT]

    def end(self, _tag: str) -> None:
        if (name := self._path.pop()) == "trkpt":
            self._end_point()
        elif name == "trk" or not self._path:
            self.assign()
            if len(self._spans) < _MOST_TRACKS:
                self._spans.append((self._first_s, self._last_s))
            self._device, self._first_s, self._last_s = "", math.inf, -math.inf

    def assign(self) -> None:
        """Give the points that are held to the track's device, which is decided once."""
        if not self._device:
            beside = any(
                min(last_s, self._last_s) - max(first_s, self._first_s) > _OVERLAP_S
                or first_s + _OVERLAP_S < self._first_s <= self._last_s < last_s - _OVERLAP_S
                for first_s, last_s in self._spans
            )
            self._device = f"{self._name}/{len(self._spans) + 1}" if beside else self._name
        self._records += (record | {"device": self._device} for record in self._held)
        self._held = []

    def _end_point(self) -> None:
        if self._point.pop("fix", "").strip() == "none":
            self._rejects[NO_FIX] += 1
            return
        ts = self._point.pop("time", None)
        try:
            moment = datetime.fromisoformat((ts or "").strip())
        except ValueError:
            pass  # Validation says what is wrong with it.
        else:
            ts = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
            if ts * 1000 >= EARLIEST_MS:
                self._first_s, self._last_s = min(self._first_s, ts), max(self._last_s, ts)
        self._held.append({"type": "gps", "ts": ts, **self._point})
        if len(self._held) == _MOST_HELD:
            self.assign()
