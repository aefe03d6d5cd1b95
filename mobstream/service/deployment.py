"""The sites that run together, and this process's part in them."""

from dataclasses import dataclass
from pathlib import Path

from mobstream.service.site import Site


@dataclass(frozen=True)
class Deployment:
    sites: dict[str, Site]
    """Those that this process owns: it takes in their events and stores their files."""
    names: tuple[str, ...]
    """Of all sites, sorted."""
    recovery: Path
    addresses: tuple[str, ...] = ()
    """Of every process, in a cluster."""
    process: int = 0

    @classmethod
    def of(cls, site: Site) -> "Deployment":
        return cls({site.name: site}, (site.name,), site.data.recovery)

    @property
    def clustered(self) -> bool:
        return len(self.addresses) > 1
