"""This module describes one request to the site: who makes it, and what it names."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlencode

from werkzeug import Request
from werkzeug.exceptions import BadRequest

from skipper_celery import hosts
from skipper_celery.operating.bulk import AnyHandle
from skipper_celery.operating.operations import Operations
from skipper_engine.clock import to_datetime
from skipper_engine.limits import checked_name


@dataclass(frozen=True)
class User:
    """A user is someone whom an `authorize` function lets into the admin site.

    Attributes:
        name: The name under which the histories of runs record their changes.
        may_change: Whether they may change anything. If it is false, they can only look.
    """

    name: str
    may_change: bool = True

    def __post_init__(self) -> None:
        checked_name("A user's name", self.name)
        if not isinstance(self.may_change, bool):  # a method that wasn't called would be true
            raise TypeError(f"may_change must be True or False, not {self.may_change!r}.")


@dataclass
class Visit:
    """A visit is one HTTP request with its Skipper and its user. Every view takes one."""

    skipper: Operations
    request: Request
    # What follows the place where the site is mounted, with no slash before it.
    path: str
    user: User | None
    # The name and the address of the site that this one belongs to, for a link back.
    home: tuple[str, str] | None = None

    @property
    def root(self) -> str:
        return quote(self.request.root_path + self.request.path.removesuffix(self.path))

    @property
    def wants_json(self) -> bool:
        return self.path.startswith("api/")

    @property
    def is_following(self) -> bool:
        """Whether an open page is asking how it should look by now."""
        return "Skipper-Follow" in self.request.headers

    @property
    def who(self) -> str:
        assert self.user, "Only a known user gets as far as a view."
        return self.user.name

    @cached_property
    def now(self) -> datetime:
        return to_datetime(hosts.current(self.skipper).engine.clock.now())

    def url(self, path: str = "", /, **query: Any) -> str:
        """Build a link. Names go in the query, as proxies rewrite a path that has `..` or `%2F`."""
        given = {name: value for name, value in query.items() if value not in (None, "", [])}
        encoded = urlencode(given, doseq=True, errors="replace")
        return self.root + path + (f"?{encoded}" if encoded else "")

    def required(self, name: str) -> str:
        if name not in self.request.args:
            raise BadRequest(f"The address needs ?{name}=...")
        return self.request.args[name]

    def number(self, name: str, default: int, least: int, most: int) -> int:
        number = self.request.args.get(name, type=int) if name in self.request.args else default
        if number is None or not least <= number <= most:
            raise BadRequest(f"{name} must be a whole number from {least:,} to {most:,}.")
        return number

    def offset(self, default: int) -> int:
        return self.number("offset", default, -(10**9), 10**9)

    def handle(self) -> AnyHandle:
        with checking_input():
            return self.skipper.handle(self.required("id")).by(self.who)


@contextmanager
def checking_input() -> Iterator[None]:
    """Turn the API's TypeError and ValueError into a 400. Anywhere else they would be bugs."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise BadRequest(str(error)) from error
