"""Arrow loads pandas at its first use, if it can, which adds a quarter of a second to a command."""

import sys


class _NoPandas:
    @staticmethod
    def find_spec(name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def keep_pandas_out() -> None:
    """For a process that will never hand Arrow a DataFrame. Arrow looks for pandas only once."""
    import pyarrow as pa

    sys.meta_path.insert(0, _NoPandas)
    try:
        pa.array([])
    finally:
        sys.meta_path.remove(_NoPandas)
