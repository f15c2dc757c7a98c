"""Amounts of memory, as a message gives them."""

import math

_UNITS = ("bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")


def readable(size: float) -> str:
    """Three digits and a unit. Beyond the largest unit, a power of ten.

    >>> [readable(size) for size in (1000, 3 * 2**29, 2**1005)]
    ['1000 bytes', '1.5 GiB', 'about 10^303 bytes']
    """
    if size >= 2**70:
        return "over 10^308 bytes" if size == math.inf else f"about 10^{math.log10(size):.0f} bytes"
    power = (max(int(size), 1).bit_length() - 1) // 10
    return f"{float(f'{size / 1024**power:.3g}'):g} {_UNITS[power]}"
