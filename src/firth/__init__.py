"""Firth: self-supervised text representations. `firth.load(MODEL)` opens a trained one."""

from firth.core.errors import FirthError
from firth.inference.folder import save
from firth.inference.loading import load
from firth.inference.word_vectors import WordVectors

__version__ = "0.1.0"
__all__ = ["FirthError", "WordVectors", "load", "save"]
