"""Output layers: from a vector to a token."""

from firth.approximation.base import Approximation
from firth.approximation.hierarchical import HierarchicalSoftmax
from firth.approximation.negative_sampling import NegativeSampling
from firth.approximation.softmax import Softmax

__all__ = ["Approximation", "HierarchicalSoftmax", "NegativeSampling", "Softmax"]
