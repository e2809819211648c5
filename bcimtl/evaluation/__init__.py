"""Study files, splits, the runner and scores."""

# Nothing is imported here: worker processes import `batches`, and need neither MNE nor pyRiemann.
