"""Formatting of the values that several reports show."""

from collections.abc import Sequence

from weatherbench.runs.record import ConditionResult
from weatherbench.utils.formatting import format_decimal


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, in the plural unless `count` is 1."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def format_range(counts: Sequence[int]) -> str:
    """Return "MIN to MAX" for `counts`, or one number if they are all equal."""
    return f"{min(counts):,} to {max(counts):,}" if min(counts) < max(counts) else f"{max(counts):,}"


def format_psnr(result: ConditionResult) -> str:
    """Return the PSNR of `result` in dB, or "inf" if every image equals its reference."""
    return "inf" if result.mse == 0 else format_decimal(result.psnr, 2)
