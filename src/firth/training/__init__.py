"""What all models share: the base LightningModule and DataModule, callbacks, optimisers and schedules."""

from firth.training.callbacks.health import DivergenceCheck
from firth.training.muon import Muon
from firth.training.row_adagrad import RowAdagrad
from firth.training.schedules import ConstantSchedule, CosineSchedule, LinearSchedule, Schedule, WSDSchedule

__all__ = [
    "ConstantSchedule",
    "CosineSchedule",
    "DivergenceCheck",
    "LinearSchedule",
    "Muon",
    "RowAdagrad",
    "Schedule",
    "WSDSchedule",
]
