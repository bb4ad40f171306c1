"""Executing a run: its code, the driver that answers it, and its ending. Start at `executor`."""
