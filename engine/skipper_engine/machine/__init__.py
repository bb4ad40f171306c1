"""State machines: a workflow whose method is an event loop. Start reading at `loop`."""

from skipper_engine.machine import diagrams, loop  # `loop` registers a machine's program
from skipper_engine.machine.builder import Builder, StateBuilder
from skipper_engine.machine.definition import Machine, MachineDefinition
from skipper_engine.machine.diagrams import Diagram, Edge, Remark
from skipper_engine.machine.events import Event
from skipper_engine.machine.middleware import Middleware, TransitionContext
from skipper_engine.machine.position import Position
from skipper_engine.machine.retiming import retime
from skipper_engine.machine.transitions import (
    EventResult,
    InvalidTransitionPolicy,
    Outcome,
    Transition,
    Trigger,
    ignore,
    stay,
    transition_to,
)
