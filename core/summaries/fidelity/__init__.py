"""The fidelity check, which compares a summary with its sources."""
