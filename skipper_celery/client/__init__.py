"""Handles and receipts, through which an app starts, signals, reads and repairs its runs."""
