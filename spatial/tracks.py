"""The kernels that remember each key: `link` turns pings into moves, `follow` marks into events."""

import math

from flowgraph.core.kernel import FloatGrid, Floats, IntGrid, Ints, OutBytes, OutFloats
from flowgraph.core.time import SECOND
from flowgraph.spatial.compiling import ZERO, helper, kernel
from flowgraph.spatial.hits import CLEAR, STEP
from flowgraph.spatial.patches import is_clear, look_ahead
from flowgraph.spatial.points import EARTH_RADIUS
from flowgraph.spatial.tiles import BORDER, INSIDE, Index
from flowgraph.spatial.trace import FRACTION, LAT, LON, MEMBER, MOVE, SIDE

EVENTS = ("start", "enter", "exit", "touch", "lost", "end")
_START, _ENTER, _EXIT, _TOUCH, _LOST, _END = range(6)

# A move is a segment, or it opens a track, or ends it: the key is lost, or the data is finished.
# CUT is a FINISH that gives events. REVISE stays in place, and its marks say where that now is.
MOVE_WIDTH = 5
KIND, SLOT, SINCE, UNTIL, PING = range(MOVE_WIDTH)
REVISE, OPEN, LOSE, FINISH, CUT = range(STEP + 1, STEP + 6)

# A track has its last ping, the first of its stays, and a run of jumps that agree with each other.
# Its places are the lon and lat of that ping and of the last jump, and the metres driven.
# It was HEARD at the time of that ping or, if the ping came behind the watermark, at the watermark.
TRACK_WIDTH, PLACE_WIDTH, _DRIVEN = 8, 5, 4
IS_OPEN, LAST_TIME, LAST_PING, HEARD, FIRST_STAY, _JUMPS, _JUMP_TIME, _SEEN_AT = range(TRACK_WIDTH)
_JUMPS_BELIEVED = 3

# A stay is a region that a key is in, or has just crossed the border of.
# Stay 0 heads the free list, and counts those in use.
STAY_WIDTH = 7
NEXT, REGION, IS_IN, IS_PENDING, _CROSSED_AT, CROSSING_PING, OWNER = range(STAY_WIDTH)
IN_USE = 1

# An event is its time, kind, member and ping.
EVENT_WIDTH = 4

TOO_FAST, OUT_OF_ORDER = 1, 2


@kernel
def find_ties(slots: Ints, times: Ints, tracks: IntGrid, tied: OutBytes) -> bool:
    """Flag the pings, which are in time order, that share their key and time with another."""
    found = False
    for row in range(len(slots)):
        other = tracks[slots[row], _SEEN_AT]
        if other < row and times[other] == times[row] and slots[other] == slots[row]:
            tied[row] = tied[other] = found = True
        tracks[slots[row], _SEEN_AT] = row
    return found


@kernel
def are_on_earth(xs: Floats, ys: Floats) -> bool:
    good = 0
    for row in range(len(xs)):
        good += (abs(xs[row]) <= 180) & (abs(ys[row]) <= 90)
    return good == len(xs)


@helper
def _angle(ax: float, ay: float, bx: float, by: float) -> float:
    north, east = math.sin(math.radians(by - ay) / 2), math.sin(math.radians(bx - ax) / 2)
    chord = north * north + math.cos(math.radians(ay)) * math.cos(math.radians(by)) * east * east
    return 2 * math.asin(math.sqrt(min(chord, 1.0)))


@helper
def _is_jump(ax: float, ay: float, bx: float, by: float, micros: int, max_speed: float) -> bool:
    """Faster than so many m/s on the sphere. Fixes with one time count as a second apart."""
    angle = max_speed * (micros or SECOND) / (SECOND * EARTH_RADIUS)
    # Most pings need no trigonometry.
    return math.radians(abs(by - ay) + abs(bx - ax)) > angle and _angle(ax, ay, bx, by) > angle


@kernel
def link(
    index: Index,
    slots: Ints,
    times: Ints,
    xs: Floats,
    ys: Floats,
    first_ping: int,
    watermark: int,
    max_gap: int,
    max_speed: float,
    dwell: int,
    tracks: IntGrid,
    places: FloatGrid,
    moves: IntGrid,
    ways: FloatGrid,
    refused: OutBytes,
    driven: OutFloats,
) -> tuple[int, int]:
    """Join each ping to its key's last. Returns the counts of moves and of refused pings.

    A segment that is clear of borders makes no move, unless its time counts towards `dwell`.
    `driven`, unless it is empty, gets the length of each ping's track so far.
    """
    size = refusals = 0
    for row in range(len(slots)):
        look_ahead(index, xs, ys, row)
        slot, time, x, y = slots[row], times[row], xs[row], ys[row]
        since, px, py = tracks[slot, LAST_TIME], places[slot, 0], places[slot, 1]
        is_open = tracks[slot, IS_OPEN] != 0
        broken, refusal = is_open and time - since > max_gap, 0
        if is_open and time < since:
            refusal = OUT_OF_ORDER
        elif (
            max_speed and is_open and not broken and _is_jump(px, py, x, y, time - since, max_speed)
        ):
            # When jumps keep agreeing with each other, it was the ping before them that was wild.
            elapsed = abs(time - tracks[slot, _JUMP_TIME])
            agrees = not _is_jump(places[slot, 2], places[slot, 3], x, y, elapsed, max_speed)
            tracks[slot, _JUMPS] = tracks[slot, _JUMPS] + 1 if agrees else 1
            tracks[slot, _JUMP_TIME], places[slot, 2], places[slot, 3] = time, x, y
            broken = tracks[slot, _JUMPS] == _JUMPS_BELIEVED
            refusal = 0 if broken else TOO_FAST
        refused[row] = refusal
        if refusal:
            refusals += 1
            continue
        if broken:
            moves[size, KIND], moves[size, SLOT], moves[size, SINCE] = LOSE, slot, since
            moves[size, UNTIL] = min(time, since + max_gap)
            moves[size, PING], ways[size, 2], ways[size, 3] = tracks[slot, LAST_PING], px, py
            size += 1
        joined = is_open and not broken
        if len(driven):
            places[slot, _DRIVEN] += EARTH_RADIUS * _angle(px, py, x, y) * joined
            driven[row] = places[slot, _DRIVEN]
        clear = joined & is_clear(index, px, py, x, y)
        moves[size, KIND], moves[size, SLOT] = CLEAR if clear else STEP if joined else OPEN, slot
        moves[size, SINCE], moves[size, UNTIL] = since if joined else time, time
        moves[size, PING] = tracks[slot, LAST_PING] = first_ping + row
        ways[size, 0], ways[size, 1], ways[size, 2], ways[size, 3] = px, py, x, y
        size += (dwell > 0) | (not clear)
        tracks[slot, IS_OPEN], tracks[slot, LAST_TIME], tracks[slot, _JUMPS] = 1, time, 0
        tracks[slot, HEARD], places[slot, 0], places[slot, 1] = max(time, watermark), x, y
    return size, refusals


@helper
def _emit(
    events: IntGrid, spots: FloatGrid, size: int, event: tuple[int, ...], x: float, y: float
) -> int:
    for column in range(EVENT_WIDTH):
        events[column, size] = event[column]
    spots[0, size], spots[1, size] = x, y
    return size + 1


@helper
def _drop(tracks: IntGrid, slot: int, stays: IntGrid, before: int, stay: int) -> None:
    if before:
        stays[before, NEXT] = stays[stay, NEXT]
    else:
        tracks[slot, FIRST_STAY] = stays[stay, NEXT]
    stays[stay, NEXT], stays[stay, IS_PENDING], stays[0, NEXT] = stays[0, NEXT], 0, stay
    stays[stay, IS_IN] = 0
    stays[0, IN_USE] -= 1


@helper
def _confirm(
    tracks: IntGrid,
    slot: int,
    stays: IntGrid,
    crossed: FloatGrid,
    until: int,
    events: IntGrid,
    spots: FloatGrid,
    size: int,
) -> int:
    """Emit the key's crossings up to a time. They lie in the order in which they were made."""
    before, stay = ZERO, tracks[slot, FIRST_STAY]
    while stay:
        following = stays[stay, NEXT]
        if stays[stay, IS_PENDING] and stays[stay, _CROSSED_AT] <= until:
            kind = _EXIT if stays[stay, IS_IN] else _ENTER
            event = stays[stay, _CROSSED_AT], kind, stays[stay, REGION], stays[stay, CROSSING_PING]
            size = _emit(events, spots, size, event, crossed[stay, 0], crossed[stay, 1])
            stays[stay, IS_IN], stays[stay, IS_PENDING] = kind == _ENTER, 0
        if stays[stay, IS_IN] or stays[stay, IS_PENDING]:
            before = stay
        else:
            _drop(tracks, slot, stays, before, stay)
        stay = following
    return size


@kernel
def follow(
    moves: IntGrid,
    ways: FloatGrid,
    marks: IntGrid,
    where: FloatGrid,
    dwell: int,
    tracks: IntGrid,
    stays: IntGrid,
    crossed: FloatGrid,
    events: IntGrid,
    spots: FloatGrid,
) -> int:
    """Apply the marks of some moves. Returns the count of events, which lie by column.

    It needs a free stay for each mark, and room for two events a mark and one for each stay in use.
    """
    size, mark = ZERO, 0
    for move in range(len(moves)):
        kind, slot, ping = moves[move, KIND], moves[move, SLOT], moves[move, PING]
        since, until = moves[move, SINCE], moves[move, UNTIL]
        while mark < len(marks) and marks[mark, MOVE] == move:
            member, side = marks[mark, MEMBER], marks[mark, SIDE]
            time = since + int(where[mark, FRACTION] * (until - since) + 0.5) * (kind == STEP)
            x, y = where[mark, LON], where[mark, LAT]
            mark += 1
            if kind > OPEN:
                if side == BORDER and not dwell:
                    size = _emit(events, spots, size, (time, _TOUCH, member, ping), x, y)
                continue
            if dwell:
                size = _confirm(tracks, slot, stays, crossed, time - dwell, events, spots, size)
            before, stay = ZERO, tracks[slot, FIRST_STAY]
            while stay and stays[stay, REGION] != member:
                before, stay = stay, stays[stay, NEXT]
            was_in = stay != 0 and stays[stay, IS_IN] != 0
            pending = stay != 0 and stays[stay, IS_PENDING] != 0
            if (side == INSIDE) == (was_in != pending):
                if kind == STEP and not dwell:
                    size = _emit(events, spots, size, (time, _TOUCH, member, ping), x, y)
                continue
            if stay:
                _drop(tracks, slot, stays, before, stay)
            lost = kind == REVISE and was_in and not pending
            if lost:
                size = _emit(events, spots, size, (time, _LOST, member, ping), x, y)
            if lost or (pending and not was_in):
                continue
            stay = stays[0, NEXT]
            stays[0, NEXT], stays[0, IN_USE] = stays[stay, NEXT], stays[0, IN_USE] + 1
            stays[stay, NEXT], stays[stay, REGION], stays[stay, OWNER] = 0, member, slot
            stays[stay, IS_IN] = was_in or kind != STEP
            stays[stay, IS_PENDING] = kind == STEP and not pending
            stays[stay, _CROSSED_AT], stays[stay, CROSSING_PING] = time, ping
            crossed[stay, 0], crossed[stay, 1] = x, y
            last = tracks[slot, FIRST_STAY]
            while last and stays[last, NEXT]:
                last = stays[last, NEXT]
            if last:
                stays[last, NEXT] = stay
            else:
                tracks[slot, FIRST_STAY] = stay
            if kind != STEP and not was_in:
                size = _emit(events, spots, size, (time, _START, member, ping), x, y)
            elif not dwell:
                size = _confirm(tracks, slot, stays, crossed, time, events, spots, size)
        if dwell and kind <= STEP:
            size = _confirm(tracks, slot, stays, crossed, until - dwell, events, spots, size)
        while kind > OPEN and tracks[slot, FIRST_STAY]:
            before, stay = ZERO, tracks[slot, FIRST_STAY]
            other = stay
            while stays[other, NEXT]:  # Regions are lost in the order of the set.
                if stays[stays[other, NEXT], REGION] < stays[stay, REGION]:
                    before, stay = other, stays[other, NEXT]
                other = stays[other, NEXT]
            if kind != FINISH and stays[stay, IS_IN]:
                event = until, _LOST if kind == LOSE else _END, stays[stay, REGION], ping
                size = _emit(events, spots, size, event, ways[move, 2], ways[move, 3])
            _drop(tracks, slot, stays, before, stay)
    return size
