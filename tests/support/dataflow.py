"""Runs a bytewax dataflow on the caller's thread, a batch at a time, and never sleeps."""

from collections import defaultdict
from copy import deepcopy


def core_steps(steps):
    for step in steps:
        yield from [step] if getattr(step, "core", False) else core_steps(step.substeps)


class SteppedFlow:
    """One worker, with one partition to each input and output. Steps go by their ids.

    `snapshots` are those of an earlier flow, to resume from.
    """

    def __init__(self, flow, snapshots=None):
        self._snapshots, self._readers = dict(snapshots or {}), defaultdict(list)
        self._streams, self._stateful = {}, {}
        for step in core_steps(flow.substeps):
            kind = type(step).__name__
            if kind in ("input", "output"):
                connector = step.source if kind == "input" else step.sink
                [part] = connector.list_parts()
                state = self._snapshots.get((step.step_id, None))
                self._stateful[step.step_id, None] = connector.build_part(step.step_id, part, state)
            if kind == "input":
                self._streams[step.step_id] = step.down.stream_id
            else:
                self._readers[step.up.stream_id].append((getattr(self, f"_{kind}"), step))

    def partition(self, step_id):
        return self._stateful[step_id, None]

    def poll(self, step_id):
        """Take one batch from an input through every step after it. False if there was none."""
        return self.emit(step_id, list(self.partition(step_id).next_batch()))

    def emit(self, step_id, items):
        """As if the input had given these items."""
        self._send(self._streams[step_id], items)
        return bool(items)

    def snapshots(self):
        taken = {key: deepcopy(part.snapshot()) for key, part in self._stateful.items()}
        return self._snapshots | taken

    def _send(self, stream_id, items):
        for run, step in self._readers[stream_id] if items else ():
            if found := run(step, items):
                self._send(step.down.stream_id, found)

    def _flat_map_batch(self, step, items):
        return list(step.mapper(items))

    def _stateful_batch(self, step, items):
        by_key, found = defaultdict(list), []
        for key, value in items:
            by_key[step.step_id, key].append(value)
        for key, values in by_key.items():
            if key not in self._stateful:
                self._stateful[key] = step.builder(self._snapshots.pop(key, None))
            results, discard = self._stateful[key].on_batch(values)
            found += [(key[1], result) for result in results]
            if discard:
                del self._stateful[key]
        return found

    def _inspect_debug(self, step, items):
        for item in items:
            step.inspector(step.step_id, item, 0, 0)
        return items

    def _output(self, step, items):
        self.partition(step.step_id).write_batch([value for _key, value in items])
