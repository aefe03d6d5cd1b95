"""Routes on a DTN carrier: fetched while the service is in reach, and kept for when it is not.

Nothing here needs the data directory or the pseudonym key, and only MQTT needs a library.
"""

from typing import TYPE_CHECKING

from mobstream import lazy_exports
from mobstream.carrier.client import RouteClient
from mobstream.carrier.http import HttpSource

if TYPE_CHECKING:
    from mobstream.carrier.mqtt import MqttSource

__all__ = ["HttpSource", "MqttSource", "RouteClient"]
__getattr__ = lazy_exports(__name__, {"MqttSource": "mqtt"})
