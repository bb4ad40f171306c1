"""Where tools attach to the engine: the replay check, the harness, and the engine's own tests."""

from skipper_engine.context import Context
from skipper_engine.history.log import History
from skipper_engine.history.records import Key
from skipper_engine.host.action_context import InAction
from skipper_engine.store.rows import Run, Write


class DriverHooks:
    """The driver calls these as it runs workflow code. `code` is that code's context.

    It begins and stops as a whole, with the context of the method. Steps have their branch's.
    """

    def code_began(self, code: Context) -> None:
        pass

    def step_matched(
        self, code: Context, call: tuple[object, ...], key: Key, is_live: bool
    ) -> None:
        """`call` is the action, the call's name and its arguments. History lacked a live one."""

    def history_ended(self, code: Context, command: object | None) -> bool:
        """A check has come to a live command. True has the driver issue that again, and go on.

        There is no command if all branches wait.
        """
        return False

    def code_stopped(
        self, code: Context, run: Run, scope: str, history: History, has_ended: bool
    ) -> None:
        """The code has returned or raised; or if it hasn't `ended`, its turn is over."""


class FaultPoints:
    """The moments at which a process could die or be overtaken. A hook may do anything."""

    def before_commit(self, run: Run, write: Write) -> None:
        pass

    def after_commit(self, run: Run, write: Write) -> None:
        pass

    def before_action(self, inside: InAction) -> None:
        pass

    def before_action_commit(self, inside: InAction) -> None:
        """A transactional action's writes and its checkpoint are about to be committed."""

    def after_action(self, inside: InAction) -> None:
        pass

    def after_finding_stuck_children(self, run: Run) -> None:
        """A parent has read which of its children wait for a person, and is yet to act on that."""

    def before_repair(self, run: Run) -> None:
        """A repair has read the run's row, and is yet to read its history."""

    def before_abandon(self, run: Run) -> bool:
        """A turn that was cut short gives its run back. True has it act as if it had died."""
        return False
