"""What is computed from each window. To add an analysis, add it to `ANALYSES`."""

from mobstream import analysis as strangers
from mobstream.alerts import analysis as alerts
from mobstream.analysis import Analysis, forgetting
from mobstream.embedding.analysis import embed
from mobstream.groups import analysis as groups
from mobstream.occupancy import analysis as occupancy
from mobstream.routing import analysis as routing
from mobstream.signals import analysis as signals

ANALYSES = {
    strangers.NAME: Analysis(strangers.analyse, strangers.gather),
    "occupancy": Analysis(occupancy.analyse, occupancy.gather),
    "embedding": Analysis(forgetting(embed)),
    "groups": Analysis(forgetting(groups.analyse), groups.gather),
    "signals": Analysis(signals.analyse, signals.gather),
    "routing": Analysis(forgetting(routing.analyse), routing.gather),
    "alerts": Analysis(forgetting(alerts.analyse), alerts.gather),
}
"""In the order in which they run. The `analyses` setting can turn off all but the first three."""
