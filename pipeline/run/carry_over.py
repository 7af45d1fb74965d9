"""Results that format 1 saved, given today's digests as runs come to name them.

A result's digest cannot be worked out from its row, so the rows wait, under their shorter digests,
for a run that has their units. Each is renamed in a transaction, so a kill loses none.
"""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from shoal.pipeline.graph.identity import Digester, Unidentifiable
from shoal.pipeline.graph.migrate import FirstDigester
from shoal.pipeline.run.store import Entry, Identity, Store
from shoal.pipeline.run.values import load_item
from shoal.pipeline.watch.states import FILE, States, key


def first_digester(store: Store, slot: str) -> Digester | None:
    """Return format 1's digester, if the slot has results that only it can find."""
    return FirstDigester() if store.has_digests_of(slot, FirstDigester.size) else None


def carry_over(
    store: Store,
    slot: str,
    first: Mapping[Identity, Identity],
    items: Mapping[Identity, Any],
) -> dict[Identity, Entry]:
    """Find units by the identities that `first` says they had, and return their entries."""
    entries = store.entries(slot, list({old.content for old in first.values()}))
    found = {
        new: entry
        for new, old in first.items()
        if (entry := entries.get(old))
        and not (new in items and _is_lookalike(load_item(store.item(entry.row)), items[new]))
    }
    store.rename([(new, entry.row) for new, entry in found.items()])
    return found


def with_paths(record: States, item: Callable[[], Any]) -> States:
    """Give today's keys to the files that format 1 knew by their place among an item's parts."""
    if not all(name.isdigit() for name in record):
        return record
    parts = whole if isinstance(whole := item(), tuple) else (whole,)
    paths = {os.fsdecode(parts[int(place)]): state for place, state in record.items()}
    return {key(FILE, x): state for x, state in paths.items() if state or not os.path.isdir(x)}


def _is_lookalike(saved: Any, item: Any) -> bool:
    """Tell an item that format 1 took for the saved one. A large item was not saved to compare."""
    with suppress(Unidentifiable, RecursionError):
        now, first = Digester(), FirstDigester()
        return now.digest(saved) != now.digest(item) and first.digest(saved) == first.digest(item)
    return False
