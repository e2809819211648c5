"""The inner cross-validation: held-out scores for the temperature, and for a second stage."""
