"""Where, when and for whom a cohort's classes differ, with the subject as the unit."""

from bcimtl.effects.estimation import estimate_effects
from bcimtl.effects.maps import SubjectMaps
from bcimtl.effects.result import EffectMap, Effects

__all__ = ["EffectMap", "Effects", "SubjectMaps", "estimate_effects"]
