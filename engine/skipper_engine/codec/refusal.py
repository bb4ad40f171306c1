"""The codec's internal error, which says which part of a value is at fault."""

from typing import Self

_SHOWN_STEPS = 12


class Refusal(Exception):
    """A value can't be stored or read. Each container adds its step to the path on the way out."""

    def __init__(self, problem: str, unquoted: str | None = None) -> None:
        """A problem that quotes the value needs a second wording, `unquoted`, that doesn't."""
        super().__init__(problem)
        self.problem = problem
        self._unquoted = unquoted or problem
        self.steps: list[str] = []

    def at_item(self, key: object) -> Self:
        self.steps.append(f"[{repr(key)[:60]}]")
        return self

    def at_field(self, name: str, hidden: bool = False) -> Self:
        """Adds a field to the path. Nothing is quoted from inside a `hidden` one, not even keys."""
        if hidden:
            self.problem, self.args = self._unquoted, (self._unquoted,)
            self.steps = [step if step.startswith(".") else "[...]" for step in self.steps]
        self.steps.append(f".{name}")
        return self

    def explain(self, root: str) -> str:
        path = "".join(self.steps[::-1][:_SHOWN_STEPS])
        return f"{root}{path}{'...' if len(self.steps) > _SHOWN_STEPS else ''} {self.problem}"


class WholeRefusal(Refusal):
    """A refusal for which no one part is at fault, so that a path would mislead."""

    def explain(self, root: str) -> str:
        return f"{root} {self.problem}"
