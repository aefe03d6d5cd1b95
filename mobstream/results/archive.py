"""Everything that a data directory stores, opened together."""

from mobstream.database import Patience
from mobstream.datadir import DataDir
from mobstream.journal import Journal
from mobstream.results.occupancy import LiveOccupancy
from mobstream.results.positions import Positions
from mobstream.results.progress import Progress
from mobstream.results.provisional import Provisional
from mobstream.results.store import Store


class Archive:
    def __init__(self, data: DataDir, patience: Patience | None = None) -> None:
        self.data = data
        self.journal = Journal(data.journal_file, patience)
        self.progress = Progress(data.progress_file, patience)
        self.store = Store(data.windows)
        self.occupancy = LiveOccupancy(self.progress.db)
        self.provisional = Provisional(data.provisional)
        self.positions = Positions(data.positions, self.progress, self.journal)

    def close(self) -> None:
        self.journal.close()
        self.progress.close()
