"""The service under bytewax's own runner. It takes the options of `mobstream run`:

python -m bytewax.run "flows.service:flow('--broker=mqtt://localhost')" \
    -r mobstream-data/recovery -s 5 -b 0
"""

from bytewax.dataflow import Dataflow

from mobstream.cli.run import service_streams


def flow(*options: str) -> Dataflow:
    return service_streams(*options).flow
