"""A new schedule: after the warm-up, the rate falls as one over a square root, to a tenth of its peak."""

from firth.training import Schedule


class InverseSqrt(Schedule):
    def decay(self, progress: float) -> float:
        return (1 + 99 * progress) ** -0.5
