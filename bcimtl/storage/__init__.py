"""Model files: arrays and JSON in a zip archive. Reading one runs no code from it."""

from bcimtl.storage.archive import load, save
from bcimtl.storage.atomic import replacing

__all__ = ["load", "replacing", "save"]
