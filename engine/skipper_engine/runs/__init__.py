"""Making, reading and cancelling the row of a run. Both clients and running workflows do these."""
