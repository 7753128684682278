"""Scores that are computed from arrays. Only `metrics` imports torch."""

from typing import TYPE_CHECKING

from firth.core.extras import imported_on_use

if TYPE_CHECKING:
    from firth.evaluation.texts import neighbour_accuracy

__all__ = ["neighbour_accuracy"]
__getattr__ = imported_on_use(neighbour_accuracy="firth.evaluation.texts")
