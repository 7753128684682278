"""Which way a metric improves, going by its name."""

_LOWER_IS_BETTER = ("nll", "loss", "perplexity", "bits_per_character", "error", "mse", "seconds")


def lower_is_better(metric: str) -> bool:
    return metric.endswith(_LOWER_IS_BETTER)
