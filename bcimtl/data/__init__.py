"""From files, MNE objects, arrays and the simulator to a `Cohort`."""

from bcimtl.data.cohort import Cohort
from bcimtl.data.epoching import Epoching
from bcimtl.data.files import load_files
from bcimtl.data.keirn_aunon import load_keirn_aunon
from bcimtl.data.osman import load_osman
from bcimtl.data.physionet import load_physionet
from bcimtl.data.simulation import Simulation, simulate_cohort
from bcimtl.data.trials import Signals, Trials

__all__ = [
    "Cohort",
    "Epoching",
    "Signals",
    "Simulation",
    "Trials",
    "load_files",
    "load_keirn_aunon",
    "load_osman",
    "load_physionet",
    "simulate_cohort",
]
