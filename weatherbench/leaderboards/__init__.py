"""Leaderboards of committed records, whose scores can be recomputed from their stored matches."""
