"""Looking for a device in files, as bytes and also inside compressed Parquet."""

from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq


def files_with(folder, *needles):
    """A running service may rename a file during the search, which then starts again."""
    for _ in range(20):
        with suppress(FileNotFoundError):
            return _search(folder, needles)
    return _search(folder, needles)


def _search(folder, needles):
    found = []
    for file in sorted(path for path in folder.rglob("*") if path.is_file()):
        content = file.read_bytes()
        if file.suffix == ".parquet":
            texts = [field.name for field in pq.read_schema(file) if field.type == pa.string()]
            for column in pq.read_table(file, columns=texts, read_dictionary=texts).columns:
                content += b"".join(
                    str(part.dictionary.to_pylist()).encode() for part in column.chunks
                )
        if any(needle in content for needle in needles):
            found.append(file.name)
    return found


def forms_of(pseudonym):
    """A pseudonym as text, and its id as arrays and SQLite hold it."""
    device = int(pseudonym[1:], 16)
    return pseudonym.encode(), device.to_bytes(8, "little"), device.to_bytes(8, "big")


def spellings_of(mac):
    digits = mac.replace(":", "")
    texts = [mac, mac.replace(":", "-"), digits]
    return [
        bytes.fromhex(digits),
        *(form.encode() for text in texts for form in (text, text.upper())),
    ]
