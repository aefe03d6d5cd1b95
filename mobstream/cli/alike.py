"""`mobstream alike`: the devices that behave like one, or that frequent given places, as CSV."""

from argparse import Namespace

from mobstream.cli.options import site_data
from mobstream.cli.printing import print_csv
from mobstream.errors import UserError
from mobstream.study.groups import Profiles


def main(options: Namespace) -> None:
    if (options.device is None) == (not options.place):
        raise UserError("give either a DEVICE or --place NAME[=WEIGHT]")
    data, settings = site_data(options)
    profiles = Profiles(data.path, settings=settings)
    found = profiles.alike(options.device, _weights(options.place, profiles.places), options.count)
    scores = {name: found[name].round(6) for name in ("similarity", "paper_similarity", "amvd")}
    print_csv({"device": found["device"].tolist(), **scores, "group": found["group"]})


def _weights(given: list[str], places: list[str]) -> dict[str, float]:
    """A place's own name may hold an equals sign."""
    weights: dict[str, float] = {}
    for option in given:
        whole = option in places or "=" not in option
        name, weight = (option, "1") if whole else map(str.strip, option.rsplit("=", 1))
        if name in weights:
            raise UserError(f"the place {name!r} is given twice")
        try:
            weights[name] = float(weight)
        except ValueError:
            raise UserError(f"the weight of {name!r} must be a number, not {weight!r}") from None
    return weights
