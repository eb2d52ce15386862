"""Evaluation of methods on a suite: an engine computes results, an accumulator scores them, a store saves them."""
