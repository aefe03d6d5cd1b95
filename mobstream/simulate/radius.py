"""The messy campus's sessions as RADIUS accounting, in the text of FreeRADIUS detail files."""

import datetime as dt
from collections.abc import Iterator

import numpy as np

from mobstream.model.events import Array
from mobstream.simulate.devices import SSIDS
from mobstream.simulate.messy import MessyLife
from mobstream.simulate.network import Sessions
from mobstream.simulate.scenario import LocalDay, Scenario, Stream, ticks

# Packets of one second are sent in this order.
_STATUS = (b"Stop", b"Interim-Update", b"Start")
_STOP, _INTERIM, _START = range(3)
_CAUSE = b"\tAcct-Terminate-Cause = %b\n"
_ENDINGS = (b"", _CAUSE % b"User-Request", _CAUSE % b"Idle-Timeout")
_SESSION = (
    '{user}\tCalling-Station-Id = "{mac}"\n\tCalled-Station-Id = "{ap}:{ssid}"\n'
    '\tNAS-IP-Address = 192.0.2.{address}\n\tNAS-Identifier = "wlc{controller}"\n'
    '\tNAS-Port-Type = Wireless-802.11\n\tAcct-Session-Id = "{id:012X}"\n{timeout}'
)
_RECORD = b"%b\n\tAcct-Status-Type = %b\n%b%b%b\tAcct-Delay-Time = 0\n\tTimestamp = %d\n\n"
_SESSION_TIME = b"\tAcct-Session-Time = %d\n"


class Accounting:
    """The packets of one day. They are worked out only when they are asked for."""

    def __init__(
        self, scenario: Scenario, life: MessyLife, index: int, day: LocalDay, sessions: Sessions
    ) -> None:
        self._scenario, self._life, self._index, self._day = scenario, life, index, day
        self._sessions = sessions

    def records(self, batch: int) -> Iterator[bytes]:
        """Chunks of up to `batch` records, in time order."""
        sessions, attributes = self._sessions, self._attributes()
        row, ts, status = self._packets()
        timed_out = sessions["closed"] == sessions["expires"]
        for at in range(0, len(ts), batch):
            rows, times, statuses = (column[at : at + batch] for column in (row, ts, status))
            headers = {second: self._header(second) for second in np.unique(times).tolist()}
            ending = (statuses == _STOP) * (1 + timed_out[rows])
            columns = (rows, times, statuses, times - sessions["start"][rows], ending)
            yield b"".join(
                _RECORD
                % (
                    *(headers[second], _STATUS[kind], attributes[session]),
                    *(_SESSION_TIME % age_s if age_s else b"", _ENDINGS[end], second),
                )
                for session, second, kind, age_s, end in zip(
                    *(column.tolist() for column in columns), strict=True
                )
            )

    def _header(self, ts: int) -> bytes:
        return dt.datetime.fromtimestamp(ts, self._day.zone).ctime().encode()

    def _packets(self) -> tuple[Array, Array, Array]:
        """The session, time and status of each packet."""
        scenario, day = self._scenario, self._day
        rng = scenario.random(Stream.ACCOUNTING, self._index)
        start_s, closed_s = self._sessions["start"], self._sessions["closed"]
        from_s, until_s = np.maximum(start_s + 1, day.start_s), np.minimum(closed_s, day.end_s)
        updated, update_s = ticks(from_s, until_s, start_s, scenario.habits.interim_s)
        started = np.flatnonzero((start_s >= day.start_s) & (start_s < day.end_s))
        sent = rng.random(len(start_s)) >= scenario.lost_leave_share
        stopped = np.flatnonzero((closed_s < day.end_s) & sent)
        row = np.concatenate([stopped, updated, started])
        ts = np.concatenate([closed_s[stopped], update_s, start_s[started]])
        status = np.repeat(np.arange(3, dtype=np.int8), [len(stopped), len(updated), len(started)])
        order = np.argsort(ts, kind="stable")
        unsent = self._life.network.unsent(
            ts[order],
            self._sessions["ap"][row[order]],
            status[order] == _STOP,
            scenario.lost_leave_share > 0,
        )
        order = order[~unsent]
        order = np.repeat(order, 1 + (rng.random(len(order)) < scenario.repeat_share))
        return row[order], ts[order], status[order]

    def _attributes(self) -> list[bytes]:
        """The lines that all packets of a session share."""
        life, habits, sessions = self._life, self._scenario.habits, self._sessions
        timeout = f"\tIdle-Timeout = {habits.idle_timeout_s}\n" * habits.states_timeout
        address = life.fleet.addresses[sessions["device"]]
        columns = (
            life.fleet.accounts[address["account"]],
            life.population.names.astype(object)[sessions["device"]],
            life.campus.ap_names.astype(object)[sessions["ap"]],
            address["ssid"],
            life.network.controller[sessions["ap"]] + 1,
            sessions["id"],
        )
        return [
            _SESSION.format(
                user=account and f'\tUser-Name = "{account}"\n',
                mac=mac.upper().replace(":", "-"),
                ap=ap,
                ssid=SSIDS[ssid],
                address=controller % 255,
                controller=controller,
                id=number,
                timeout=timeout,
            ).encode()
            for account, mac, ap, ssid, controller, number in zip(
                *(column.tolist() for column in columns), strict=True
            )
        ]
