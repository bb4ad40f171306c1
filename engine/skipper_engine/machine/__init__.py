"""State machines: a workflow whose method is an event loop. Start reading at `loop`."""

from skipper_engine.machine import loop as loop  # it registers the program of a machine
