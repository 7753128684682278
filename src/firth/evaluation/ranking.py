"""Infers from a metric's name whether lower or higher values are better."""

_LOWER_IS_BETTER = ("nll", "loss", "perplexity", "bits_per_character", "error", "mse", "seconds")


def lower_is_better(metric: str) -> bool:
    return metric.endswith(_LOWER_IS_BETTER)
