"""Values as text for people."""

import re
from datetime import datetime

# Control characters, line and paragraph separators, changes of direction, and undecodable bytes.
_ACTIVE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_SHOWN_BYTES = 16


def inert(text: str) -> str:
    """Spell out the characters that a terminal would act on, rather than show."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text)


def spell(value: object) -> str:
    match value:
        case None:
            return "NULL"
        case bool():
            return str(value).lower()
        case float():
            return str(round(value, 6) if abs(value) >= 1 else float(f"{value:.6g}"))
        case datetime():
            whole = f"{value:%Y-%m-%d %H:%M:%S}"
            return f"{whole}.{value:%f}".rstrip("0") if value.microsecond else whole
        case bytes() if len(value) > _SHOWN_BYTES:
            return f"<{len(value):,} bytes>"
        case list():
            return f"[{', '.join(map(spell, value))}]"
    return inert(str(value))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
