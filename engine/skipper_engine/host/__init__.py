"""What the hosting program gives the engine: a store, a clock, and ports to the world."""

from skipper_engine.host.action_context import InAction
from skipper_engine.host.action_environment import ActionEnvironment
from skipper_engine.host.engine import Engine, Policy
from skipper_engine.host.hooks import DriverHooks, FaultPoints
from skipper_engine.host.observer import Observer
from skipper_engine.host.ports import Interrupts, Waker
