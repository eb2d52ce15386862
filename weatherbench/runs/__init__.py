"""The record of an evaluation, its directory, and the scoring of saved predictions."""
