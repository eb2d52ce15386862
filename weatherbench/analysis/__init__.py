"""Comparisons, breakdowns, gates and severity sweeps, computed from finished runs."""
