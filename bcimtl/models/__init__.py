"""Multitask models on feature matrices. Nothing here knows about EEG."""
