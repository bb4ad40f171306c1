"""One claim of a run: its lease, its inbox, and every commit that it makes. Start at `turn`."""
