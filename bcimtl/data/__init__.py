"""From files, MNE objects, arrays and the simulator to a `Cohort` or a `FeatureTable`."""

from bcimtl.data.cohort import Cohort
from bcimtl.data.epoching import Epoching
from bcimtl.data.feature_table import FeatureTable
from bcimtl.data.files import load_bids, load_files
from bcimtl.data.keirn_aunon import load_keirn_aunon
from bcimtl.data.moabb_sets import load_moabb
from bcimtl.data.osman import load_osman
from bcimtl.data.physionet import load_physionet
from bcimtl.data.simulation import Simulation, simulate_cohort
from bcimtl.data.speller import SpellerSimulation
from bcimtl.data.subject_table import SubjectTable
from bcimtl.data.trials import Signals, Trials

__all__ = [
    "Cohort",
    "Epoching",
    "FeatureTable",
    "Signals",
    "Simulation",
    "SpellerSimulation",
    "SubjectTable",
    "Trials",
    "load_bids",
    "load_files",
    "load_keirn_aunon",
    "load_moabb",
    "load_osman",
    "load_physionet",
    "simulate_cohort",
]
