"""The Decoder: from epochs to probabilities, for one paradigm."""

from bcimtl.decoding.continuous import score_commands
from bcimtl.decoding.decoder import Decoder
from bcimtl.decoding.graded import GradedDecoder
from bcimtl.decoding.paradigm_features import ParadigmFeatures
from bcimtl.paradigms import PARADIGMS
from bcimtl.storage import load

__all__ = ["PARADIGMS", "Decoder", "GradedDecoder", "ParadigmFeatures", "load", "score_commands"]
