"""What a control found."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Finding:
    """A row of a study's `controls`."""

    control: str
    finding: str  # in whole sentences
    doubt: str = ""  # a clause for the report's opening, if the finding is a reason for doubt
    score: float = np.nan  # the study's headline score, if the control decodes something
    margin: float = np.nan
