"""What is stored about a run, as data. Nothing here does I/O or calls user code."""

from skipper_engine.history.documents import SignalBody, SignalOutcome, Start
from skipper_engine.history.log import History
from skipper_engine.history.records import Attempt, Key, key_of
from skipper_engine.history.steps import SUCCEEDED
