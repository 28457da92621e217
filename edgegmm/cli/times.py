"""Times on the command line."""

import argparse
import re
import time
lazy from datetime import datetime

UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_DURATION_PART = r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([smhdw]) ?"


def parse_past_time(text: str) -> float:
    """Return the Unix time for an ISO 8601 time, local unless it has an offset, or for a duration before now."""
    text = text.strip()
    if re.fullmatch(f"(?:{_DURATION_PART})+", text.lower()):
        parts = re.findall(_DURATION_PART, text.lower())
        return time.time() - sum(float(count) * UNIT_SECONDS[unit] for count, unit in parts)
    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError, OverflowError:
        raise argparse.ArgumentTypeError(
            "write a duration such as 30m, 12h or 7d, or a time such as 2027-01-04 or 2027-01-04T18:00"
        ) from None
