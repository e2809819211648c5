"""A Decoder's features: learned from the cohort, and relative to each session's reference."""

from bcimtl.decoding.fronts.base import Front, OwnFront, Session
from bcimtl.decoding.fronts.evoked import Evoked
from bcimtl.decoding.fronts.flicker import Flicker
from bcimtl.decoding.fronts.rhythms import Rhythms

__all__ = ["Evoked", "Flicker", "Front", "OwnFront", "Rhythms", "Session"]
