"""What a pilot says about the study to come: how many people, how many trials, and for whom."""
