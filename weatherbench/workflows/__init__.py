"""Commands that run evaluations and then report on them."""
