"""Notices a reply that only repeats itself."""

import numpy as np

# Long enough for a table of equal rows or a 16 by 16 matrix of zeros to pass.
MIN_LOOP_TOKENS = 1000
MIN_REPEATS = 4
MAX_PERIOD = 512

_PERIODS = np.arange(1, MAX_PERIOD + 1)
# The first occurrence matches nothing before it.
_MATCHES_NEEDED = np.maximum(MIN_LOOP_TOKENS, MIN_REPEATS * _PERIODS) - _PERIODS


class LoopDetector:
    def __init__(self) -> None:
        self._newest_first = np.full(MAX_PERIOD, -1)
        # For each period, how many tokens in a row have equalled the one that far back.
        self._matches = np.zeros(MAX_PERIOD, dtype=np.int64)

    def is_stuck_after(self, token: int) -> bool:
        self._matches = (self._matches + 1) * (self._newest_first == token)
        self._newest_first[1:] = self._newest_first[:-1]
        self._newest_first[0] = token
        return bool((self._matches >= _MATCHES_NEEDED).any())
