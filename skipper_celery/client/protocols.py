"""These protocols let a type checker read a workflow's parameters and result from its handle."""

from typing import ParamSpec, Protocol, TypeVar, TypeVarTuple

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)
W_co = TypeVar("W_co", covariant=True)
Ts = TypeVarTuple("Ts")


class Runs(Protocol[P, R_co]):
    """This protocol matches a workflow by the parameters and the result of its `run`."""

    def run(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...


class Starts(Protocol[W_co, P]):
    """This protocol sees a handle both as its workflow and as the parameters of its `run`."""

    @property
    def _workflow_type(self) -> W_co: ...

    @property
    def _entry_type(self) -> Runs[P, object]: ...


class RunsByPosition(Protocol[*Ts]):
    """This protocol is like `Runs`, for a `run` whose arguments all go by position."""

    def run(self, *args: *Ts) -> object: ...


class Takes(Protocol[W_co, *Ts]):
    """This protocol is like `Starts`, for arguments that come as a tuple."""

    @property
    def _workflow_type(self) -> W_co: ...

    @property
    def _entry_type(self) -> RunsByPosition[*Ts]: ...
