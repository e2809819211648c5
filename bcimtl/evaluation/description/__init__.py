"""What a study says of its cohort. It rests on all trials, and never feeds the scores."""
