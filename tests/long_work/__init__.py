"""Progress, streams, withdrawn signals, large arguments and async apps."""
