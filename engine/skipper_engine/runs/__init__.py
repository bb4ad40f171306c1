"""Making, reading and cancelling the row of a run: for clients, workflows and schedules."""

from skipper_engine.runs import cancelling, chores, early, reading
from skipper_engine.runs.creating import LINKS_OF, StartOptions
from skipper_engine.runs.keys import Keys
from skipper_engine.runs.reading import detail_of, signature_of
