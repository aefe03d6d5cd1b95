"""What is computed from each window. To add an analysis, add it to `ANALYSES`."""

from mobstream import strangers
from mobstream.alerts import analysis as alerts
from mobstream.embedding import analysis as embedding
from mobstream.groups import analysis as groups
from mobstream.occupancy import analysis as occupancy
from mobstream.routing import analysis as routing
from mobstream.signals import analysis as signals

ANALYSES = {
    analysis.name: analysis
    for analysis in [
        strangers.ANALYSIS,
        occupancy.ANALYSIS,
        embedding.ANALYSIS,
        groups.ANALYSIS,
        signals.ANALYSIS,
        routing.ANALYSIS,
        alerts.ANALYSIS,
    ]
}
"""In the order in which they run. The `analyses` setting can turn off all but the first three."""
