"""For whom it works: each subject's strength and latency, and what these depend on."""
