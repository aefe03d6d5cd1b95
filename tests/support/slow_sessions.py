"""The slow twin of the kernels in radius/sessions.py, with an object for each session."""

from collections import Counter
from dataclasses import dataclass
from math import nan
from typing import Literal

from mobstream.intake.columns import Assoc
from mobstream.intake.feeds.feed import Recent
from mobstream.intake.feeds.radius.sessions import AFTER_STOP, NO_AP
from mobstream.intake.times import INSTANT_S
from mobstream.model.events import MAX_DURATION_MS, SECOND_MS

MAX_SESSIONS = 400_000  # Set by hand, to bound memory.
INTERVALS_TO_TIMEOUT = 2.5  # One Interim may be lost, and the next be late.
# A NAS also sends an Interim when a client gets an address, so a short gap proves nothing.
# The first two intervals are from RFC 2869. The longest, and the timeout, are set by hand.
_SHORTEST_INTERVAL_S, _ADVISED_INTERVAL_S, _LONGEST_INTERVAL_S = 60, 600, 6 * 3600
_UNKNOWN_TIMEOUT_S = 2 * 3600
_LONGEST_STAY_S = MAX_DURATION_MS / SECOND_MS

Account = tuple[int, str]
Nas = tuple[str, str]
"""Its address and its identifier. Either may be empty."""
Details = tuple[Account, str, float]
"""What only some packets of a session may state: its account, SSID and Idle-Timeout."""
Report = tuple[float, Nas, str, str, str, float, float, Details]
"""A Start, Interim or Stop: its time, NAS, device, session id, AP, the session's age in seconds,
and the stated seconds between Interims or 0."""
_Event = Literal["join", "leave", "seen", "concurrent"]


@dataclass(slots=True, eq=False)
class _Session:
    nas: Nas
    device: str
    ap: str
    start: float
    last_seen: float
    account: Account
    ssid: str
    idle_s: float
    interval_s: float = 0
    """The time between Interims: as stated, as measured, or else that of its NAS, or 0."""
    stated: bool = False
    timeout_s: float = 0
    end: float | None = None
    stopped: bool = False
    """Whether its own Stop ended it, after which only a Start can use its id again."""

    def expect(self, interval_s: float, stated: bool) -> None:
        self.interval_s, self.stated = interval_s, stated
        self.timeout_s = interval_s * INTERVALS_TO_TIMEOUT

    def learn(self, details: Details) -> None:
        account, ssid, idle_s = details
        if account[0] >= self.account[0]:
            self.account = account
        self.ssid, self.idle_s = ssid or self.ssid, idle_s or self.idle_s

    def lasts_until(self, ts: float) -> bool:
        if self.end is not None:
            return ts < self.end
        return ts <= self.last_seen + (self.timeout_s or _UNKNOWN_TIMEOUT_S)

    def event(self, event: _Event, ts: float) -> Assoc:
        timeout_s = self.timeout_s if self.timeout_s and event != "leave" else nan
        account = self.account[1]
        return Assoc(ts, self.device, self.ap, event, nan, nan, timeout_s, account, self.ssid)

    def span(self, start: float, end: float) -> list[Assoc]:
        """A whole stay, for time in which the session is known to have gone on unreported."""
        if not 0 < end - start <= _LONGEST_STAY_S:
            return []
        record = self.event("seen", start)
        record.duration_s, record.timeout_s = end - start, nan
        return [record]

    def bridge(self, ts: float) -> list[Assoc]:
        """The silence up to `ts`, if the stay may have timed out in it."""
        limit_s = self.timeout_s or _ADVISED_INTERVAL_S * INTERVALS_TO_TIMEOUT
        return self.span(self.last_seen, ts) if ts - self.last_seen > limit_s else []


class AccountingSessions:
    """Each method takes a packet and gives its records. `idle_s` stands in for Idle-Timeout."""

    def __init__(self, idle_s: float) -> None:
        self._idle_s = idle_s
        self._by_id: Recent[tuple[Nas, str, str], _Session] = Recent(MAX_SESSIONS)
        self._current: Recent[str, _Session] = Recent(MAX_SESSIONS)
        self._interval_s: Recent[Nas, float] = Recent(MAX_SESSIONS)
        self._opened: list[_Session] = []

    def start(self, report: Report, rejects: Counter[str]) -> list[Assoc]:
        """Open a session and give its join. A repeated Start gives nothing."""
        ts, nas, device, session_id, ap, _, _, details = report
        known = self._by_id[(nas, device, session_id)]
        if known and known.start <= ts < (known.last_seen if known.end is None else known.end):
            known.learn(details)
            return []
        if not ap:
            rejects[NO_AP] += 1
            return []
        session = self._open(report, ts)
        self._current.put(device, session)
        return [session.event("join", ts)]

    def interim(self, report: Report, rejects: Counter[str], look_back: bool) -> list[Assoc]:
        """Without `look_back`, an unknown session is taken up from now and not from its start."""
        ts, nas, device, session_id, ap, elapsed_s, stated_s, details = report
        session = self._by_id[nas, device, session_id]
        if session and session.end is not None and (session.stopped or ts <= session.end):
            rejects[AFTER_STOP] += 1
            return []
        if not session or session.end is not None or ts < session.start:
            start = max(ts - elapsed_s * look_back, (session and session.end) or 0)
            return self._recover(report, start, "join", rejects)
        session.learn(details)
        current = self._current[device]
        if current is not session and _supersedes(current, session.start, ts):
            return [session.event("concurrent", ts)]
        if ts <= session.last_seen and (ts < session.last_seen or ap in ("", session.ap)):
            return []
        if current is not session:
            self._current.put(device, session)
        if stated_s:
            session.expect(stated_s, stated=True)
        if ap and ap != session.ap:
            session.ap, session.last_seen = ap, ts
            return [session.event("join", ts)]
        gap_s = ts - session.last_seen
        # The usual Interim, which comes on time, teaches nothing.
        if gap_s <= session.interval_s and session.last_seen > session.start:
            session.last_seen = ts
            return [session.event("seen", ts)]
        records = session.bridge(ts) if current is session else []
        if gap_s >= _SHORTEST_INTERVAL_S and not session.stated:
            session.expect(min(max(gap_s, _ADVISED_INTERVAL_S), _LONGEST_INTERVAL_S), stated=False)
            self._interval_s.put(nas, session.interval_s)
        session.last_seen = ts
        # After a whole stay, only a join leaves the end open again.
        records.append(session.event("join" if records else "seen", ts))
        return records

    def stop(self, report: Report, rejects: Counter[str], timed_out: bool) -> list[Assoc]:
        """End a session and give its leave, with its whole stay if the Start was lost."""
        records = self._stop(report, rejects)
        # With no leave, the device's next session has ended the stay before this timeout did.
        if timed_out and records and records[-1].event == "leave":
            _, nas, device, session_id, *_ = report
            session = self._by_id[nas, device, session_id]
            idle_s = (session and session.idle_s) or self._idle_s or nan
            for record in records:
                record.timed_out, record.idle_s = True, idle_s
        return records

    def _stop(self, report: Report, rejects: Counter[str]) -> list[Assoc]:
        ts, nas, device, session_id, _, elapsed_s, _, details = report
        session = self._by_id[(nas, device, session_id)]
        if session and session.end is not None:
            if session.stopped or ts - elapsed_s < session.end:
                rejects[AFTER_STOP] += 1
                return []
            session = None
        if not session or ts < session.start - _SHORTEST_INTERVAL_S:
            return self._recover(report, ts - elapsed_s, "leave", rejects)
        session.learn(details)
        # Events of one instant apply leave first, which would keep a brief session open.
        session.end, session.stopped = max(ts, session.last_seen + INSTANT_S), bool(session_id)
        current = self._current[device]
        if current and current is not session and _supersedes(current, session.start, ts):
            # A leave would end the newer session too, if that is on any radio of the same AP.
            elsewhere = [session.event("concurrent", ts)] * (session.ap != current.ap)
            return [*session.bridge(current.start), *elsewhere]
        return [*session.bridge(ts), session.event("leave", session.end)]

    def reboot(self, nas: Nas, ts: float) -> list[Assoc]:
        """Accounting-On or Accounting-Off: every session of that NAS has ended."""
        records = []
        for session in self._opened:
            if session.end is None and session.last_seen <= ts and _same_nas(session.nas, nas):
                # A leave would revive a stay that has timed out, or end the device's next one.
                current = self._current[session.device]
                if session.lasts_until(ts) and not _supersedes(current, session.start, ts):
                    records.append(session.event("leave", max(ts, session.start + INSTANT_S)))
                session.end = ts
        return records

    def _open(self, report: Report, start: float) -> _Session:
        ts, nas, device, session_id, ap, _, stated_s, (account, ssid, idle_s) = report
        session = _Session(nas, device, ap, start, ts, account, ssid, idle_s)
        session.expect(stated_s or self._interval_s[nas] or 0, stated=bool(stated_s))
        if replaced := self._by_id[key := (nas, device, session_id)]:
            self._opened.remove(replaced)
        self._by_id.put(key, session)
        self._opened.append(session)
        return session

    def _recover(
        self, report: Report, start: float, event: _Event, rejects: Counter[str]
    ) -> list[Assoc]:
        """A session whose Start was not seen. It takes no time from the device's other session."""
        ts, _, device, session_id, ap, _, _, _ = report
        if not ap:
            rejects[NO_AP] += 1
            return []
        session = self._open(report, start)
        if event == "leave":
            session.end, session.stopped = ts, bool(session_id)
        other = self._current[device]
        if other and _supersedes(other, start, ts):
            return session.span(start, other.start)
        if other and other.start <= ts:
            start = max(start, other.last_seen if other.end is None else other.end)
        self._current.put(device, session)
        return [*session.span(start, ts), session.event(event, ts)]


def _supersedes(other: _Session | None, start: float, ts: float) -> bool:
    """Whether `other` began after `start` and is going on at `ts`."""
    return other is not None and start < other.start <= ts and other.lasts_until(ts)


def _same_nas(one: Nas, other: Nas) -> bool:
    """Accounting-On may name its NAS in fewer ways than the sessions did."""
    shared = [a == b for a, b in zip(one, other, strict=True) if a and b]
    return all(shared) if shared else one == other
