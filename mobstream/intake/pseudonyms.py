"""Turning names into ids. With a key, a device's name goes no further than this."""

from mobstream.intake.feeds.columns import Codes
from mobstream.names import ap_name, device_name, name_id, radio_id


class Ids:
    """The ids of devices, APs and radios, and the names that the journal has yet to store."""

    def __init__(self, key: bytes) -> None:
        self._key = key
        self._unsaved: dict[int, str] = {}
        self.devices = Codes(self._device)
        self.aps = Codes(lambda value: self._named(ap_name(value)))
        self.radios = Codes(radio_id)

    def take_names(self) -> dict[int, str]:
        """The names met since the last call. They must be committed with their events."""
        names, self._unsaved = self._unsaved, {}
        return names

    def _device(self, value: object) -> int:
        name = device_name(value)
        return name_id(name, self._key) if self._key else self._named(name)

    def _named(self, name: str) -> int:
        self._unsaved[code := name_id(name)] = name
        return code
