"""What users declare: workflows, actions, their state and their policies."""

from skipper_engine.definitions.action import (
    ACTIONS,
    UNDO_ADOPTERS,
    WRITES_NEED_A_COMMIT,
    Action,
    Named,
    action_of,
)
from skipper_engine.definitions.converters import CONVERTERS, converter
from skipper_engine.definitions.cron import Cron, cron_of
from skipper_engine.definitions.error_kinds import BUGS, Classes, FailOn, fail_on_of
from skipper_engine.definitions.functions import check_plain_function
from skipper_engine.definitions.future import Future
from skipper_engine.definitions.limit import Limit, Limits
from skipper_engine.definitions.limit_names import known_limits
from skipper_engine.definitions.members import query, signal, state_field
from skipper_engine.definitions.policies import (
    Again,
    CheckpointMode,
    NotAgain,
    Retry,
    Verdict,
    checkpoint_mode_of,
    retry_of,
)
from skipper_engine.definitions.workflow import WORKFLOWS, Definition, Options
