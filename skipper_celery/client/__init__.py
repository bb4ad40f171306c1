"""Through handles and receipts, an app starts, signals, reads and repairs its runs."""
