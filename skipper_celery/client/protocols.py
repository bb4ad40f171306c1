"""Protocols through which a type checker reads a workflow's parameters and result."""

from typing import ParamSpec, Protocol, TypeVar, TypeVarTuple

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)
W_co = TypeVar("W_co", covariant=True)
Ts = TypeVarTuple("Ts")


class Runs(Protocol[P, R_co]):
    def run(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...


class Starts(Protocol[W_co, P]):
    """A handle, seen both as its workflow and as the parameters of that workflow's `run`."""

    @property
    def _workflow_type(self) -> W_co: ...

    @property
    def _entry_type(self) -> Runs[P, object]: ...


class RunsByPosition(Protocol[*Ts]):
    def run(self, *args: *Ts) -> object: ...


class Takes(Protocol[W_co, *Ts]):
    """As `Starts`, for arguments that come as a tuple."""

    @property
    def _workflow_type(self) -> W_co: ...

    @property
    def _entry_type(self) -> RunsByPosition[*Ts]: ...
