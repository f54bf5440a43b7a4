"""Finds the 64-byte pieces of an array that changed, from a digest of each."""

from collections.abc import Sequence
from typing import Annotated, Any

import numba as nb
import numpy as np
from numpy.typing import NDArray

from flowgraph.core.kernel import Ints, OutBytes, OutInts, inline, kernel

PIECE = 64
MAX_LAYERS = 16
_WORDS = PIECE // 8
_ENTRY = PIECE + 4  # A piece in a layer of changes, with its number.
_UNSAVED = 255
_OutNumbers = Annotated[NDArray[np.uint32], nb.uint32[::1]]

Raw = NDArray[np.uint8]


def merge_from(sizes: Sequence[int]) -> int:
    """Where the run of sizes starts that is worth merging: the last two, and any of like size.

    What is merged grows by half at least, so a byte is rewritten a logarithmic number of times.
    """
    start, total = len(sizes) - 2, sum(sizes[-2:])
    while start and sizes[start - 1] <= 2 * total:
        start -= 1
        total += sizes[start]
    return start


class Layers:
    """One array as it is stored: all its pieces, then layers of those that changed since.

    Invariant: the layers, laid over each other in order, give the array of the last `capture`,
    and take at most twice its size.
    State: 9 bytes for each piece. The bytes after the last whole piece are not its concern.
    """

    def __init__(self) -> None:
        self.blobs: list[int] = []
        self._sizes: list[int] = []
        self._digests = np.empty(0, np.int64)
        self._holders = np.empty(0, np.uint8)  # The layer that has each piece's current bytes.

    def capture(self, data: Raw, blob: int) -> list[NDArray[Any]]:
        """Copy out the next layer, to be stored as `blob`. It is empty if nothing changed."""
        words = _words(data)
        count = len(words) // _WORDS
        self._resize(count)
        depth = merge_from(self._sizes) if len(self.blobs) == MAX_LAYERS else len(self.blobs)
        out, numbers = np.empty_like(words), np.empty(count, np.uint32)
        found = _scan(words, self._digests, self._holders, depth, out, numbers)
        size = found * _ENTRY
        if 4 * found > 3 * count or sum(self._sizes[:depth]) + size > 2 * len(data):
            if found < count:
                out[:] = words
            self._holders[:] = 0
            self.blobs, self._sizes = [blob], [out.nbytes]
            return [out]
        del self.blobs[depth:], self._sizes[depth:]
        if not found:
            return []
        self.blobs.append(blob)
        self._sizes.append(size)
        return [out[: found * _WORDS], numbers[:found]]

    def restore(self, data: Raw, layers: dict[int, Raw]) -> None:
        """Fill `data` from the stored layers, and carry on from them."""
        words = _words(data)
        pieces = words.reshape(-1, _WORDS)
        self._resize(len(pieces))
        self.blobs, self._sizes = list(layers), [len(each) for each in layers.values()]
        base, *changes = layers.values()
        shared = min(len(base), words.nbytes)
        data[:shared] = base[:shared]
        self._holders[:] = 0
        for depth, layer in enumerate(changes, 1):
            split = len(layer) // _ENTRY * PIECE
            numbers = layer[split:].view(np.uint32)
            numbers = numbers[: numbers.searchsorted(len(pieces))]  # The array may have shrunk.
            pieces[numbers] = layer[: len(numbers) * PIECE].view(np.int64).reshape(-1, _WORDS)
            self._holders[numbers] = depth
        _digest_all(words, self._digests)

    def _resize(self, count: int) -> None:
        if more := max(count - len(self._digests), 0):
            self._digests = np.concatenate([self._digests, np.zeros(more, np.int64)])
            self._holders = np.concatenate([self._holders, np.full(more, _UNSAVED, np.uint8)])
        self._digests, self._holders = self._digests[:count], self._holders[:count]


def _words(data: Raw) -> NDArray[np.int64]:
    return np.require(data[: len(data) // PIECE * PIECE].view(np.int64), requirements="A")


@inline
def _digest(words: Ints, piece: int) -> np.int64:
    """A sum of SplitMix64 of each word and its place.

    That is one-to-one, so a change of one word always shows; and far from linear, so changes of
    several cancel only by chance.
    """
    total = np.uint64(0)
    for place in range(_WORDS):
        word = np.uint64(words[np.uint64(piece * _WORDS + place)])
        word += np.uint64(place + 1) * np.uint64(0x9E3779B97F4A7C15)
        word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        total += word ^ (word >> np.uint64(31))
    return np.int64(total)


@kernel
def _digest_all(words: Ints, digests: OutInts) -> None:
    for piece in range(len(digests)):
        digests[piece] = _digest(words, piece)


@kernel
def _scan(
    words: Ints, digests: OutInts, holders: OutBytes, depth: int, out: OutInts, numbers: _OutNumbers
) -> int:
    """Copy out the pieces that changed, and those held by the layers from `depth` on."""
    found = 0
    for piece in range(len(digests)):
        digest = _digest(words, piece)
        if digest != digests[piece] or holders[piece] >= depth:
            digests[piece], holders[piece], numbers[found] = digest, depth, piece
            for place in range(_WORDS):
                out[np.uint64(found * _WORDS + place)] = words[np.uint64(piece * _WORDS + place)]
            found += 1
    return found
