"""Every decoder, by name. A package adds its own under the entry point group `mobstream.feeds`."""

from importlib.metadata import EntryPoint, entry_points

from mobstream.errors import UserError
from mobstream.intake.feeds.feed import Feed

GROUP = "mobstream.feeds"
BUILT_IN = {
    "events": "native:Native",
    "mapped": "mapped.feed:Mapped",
    "radius": "radius.feed:Radius",
    "syslog": "syslog.feed:Syslog",
    "hostapd": "syslog.feed:Hostapd",
    "aruba": "syslog.feed:Aruba",
    "cisco": "syslog.feed:Cisco",
    "unifi": "syslog.feed:Unifi",
    "mist": "mist:Mist",
    "meraki": "meraki:MerakiScanning",
    "meraki-mqtt": "meraki:MerakiMqtt",
    "owntracks": "trackers:OwnTracks",
    "traccar": "trackers:Traccar",
    "gpx": "gpx:Gpx",
    "espresense": "trackers:Espresense",
}


def decoder_named(name: str) -> type[Feed]:
    """The built-in or installed decoder of that name. Raises `UserError` if there is none."""
    if name in BUILT_IN:
        point = EntryPoint(name, f"{__package__}.{BUILT_IN[name]}", GROUP)
    elif name in (plugins := entry_points(group=GROUP)).names:
        point = plugins[name]
    else:
        known = ", ".join([*BUILT_IN, *sorted(plugins.names)])
        raise UserError(f"there is no decoder {name!r}; the decoders are {known}")
    decoder = point.load()
    if not (isinstance(decoder, type) and issubclass(decoder, Feed)):
        raise UserError(f"the decoder {name!r} ({point.value}) is not a subclass of Feed")
    return decoder
