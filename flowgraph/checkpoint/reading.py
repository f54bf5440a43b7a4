"""Finds the checkpoint to carry on from, and refuses where that would give a wrong answer."""

import logging
from typing import NamedTuple

from flowgraph.checkpoint import datafile, names, tree
from flowgraph.checkpoint.datafile import Damage, Parts
from flowgraph.checkpoint.folder import Folder, Location, describe, explaining
from flowgraph.checkpoint.names import Listing, Marker
from flowgraph.core.disk import Disk
from flowgraph.core.errors import CheckpointError
from flowgraph.core.saved import Saved

_log = logging.getLogger("flowgraph")
_PEEKS = 5
CHOICES = (
    "Put the folder back from a copy; or delete its flowgraph* files to start from nothing, "
    "which may repeat output or lose rows."
)


class Restored(NamedTuple):
    marker: Marker
    parts: Parts
    saved: dict[str, Saved]
    memories: dict[str, tree.Memory]


def peek(location: Location) -> dict[str, Saved]:
    """The newest checkpoint, or {} if there is none. It takes no lock and changes nothing."""
    with explaining(describe(location), "read"):
        folder = Folder(location)
        listing, tries = Listing(folder), 1
        while True:
            try:
                return {} if listing.is_empty else restore(folder, listing).saved
            except (CheckpointError, OSError):  # A running flow may have pruned it meanwhile.
                seen, listing, tries = listing, Listing(folder), tries + 1
                if vars(listing) == vars(seen) or tries > _PEEKS:
                    raise


def restore(folder: Folder, listing: Listing, disk: Disk | None = None) -> Restored:
    marker = listing.marker
    if marker is None:
        raise CheckpointError(
            f"{folder.place}: the empty file *.current, which names the newest checkpoint, is "
            f"missing. {CHOICES}"
        )
    if len({each.id for each in listing.markers if each.writer != names.NOBODY}) > 1:
        raise CheckpointError(
            f"{folder.place}: it holds the checkpoints of more than one flow, each with a file "
            "*.current. Give each flow a folder of its own."
        )
    try:
        return _load(folder, listing, marker, disk)
    except Damage as damage:
        problem = f"{folder.place}: the newest checkpoint is damaged ({damage})"
    if marker.previous == names.UNKNOWN:
        raise CheckpointError(f"{problem}, and there is none before it. {CHOICES}")
    try:
        older = _load(folder, listing, Marker(marker.id, marker.writer, marker.previous), disk)
    except Damage as damage:
        raise CheckpointError(f"{problem}, as is the one before ({damage}). {CHOICES}") from None
    if marker.binding:
        raise CheckpointError(
            f"{problem}. Output or acknowledgements followed from it, so going back would repeat "
            f"or lose rows. {CHOICES} To go back one checkpoint all the same, rename the file "
            "*.binding.current to end in .free.current."
        )
    start = "the start" if marker.previous == names.EMPTY else "the one before"
    _log.warning("%s. Nothing followed from it, so the flow carries on from %s.", problem, start)
    return older


def _load(folder: Folder, listing: Listing, marker: Marker, disk: Disk | None) -> Restored:
    if marker.newest == names.EMPTY:
        return Restored(marker, {}, {}, {})
    parts = datafile.read_manifest(folder, listing.data, marker.id, marker.newest)
    read = datafile.read_blobs(folder, datafile.places(parts))
    blobs = {place: disk.write(e) if disk and place.is_parked else e for place, e in read}
    restored = Restored(marker, parts, {}, {})
    for name, part in parts.items():
        own = {number: blobs.pop(place) for number, place in part.items()}
        restored.saved[name], restored.memories[name] = tree.rebuild(own)
    return restored
