"""A stand-in for a provider's API. It keeps its own books in a file, and enforces its limits."""

import sqlite3
import time
from contextlib import closing

RATE, AT_ONCE = 10, 2
PAGES = {"large": 60, "small": 3}


class TooManyRequests(Exception):
    """It has the shape of an HTTP client's error, so Skipper would retry it."""

    status_code = 429


def get_page(tenant: str, page: int) -> list[str]:
    with closing(_books()) as books:
        now = time.time()
        with books:
            books.execute("BEGIN IMMEDIATE")
            query = "SELECT count(*), total(tenant = ? AND is_open) FROM requests WHERE at > ?"
            recent, under_way = books.execute(query, (tenant, now - 1)).fetchone()
            if is_refused := recent >= RATE or under_way >= AT_ONCE:
                books.execute("INSERT INTO refusals VALUES (?)", (tenant,))
            else:
                row = books.execute("INSERT INTO requests VALUES (?, ?, 1)", (tenant, now))
        if is_refused:
            raise TooManyRequests(tenant)
        time.sleep(0.05)
        books.execute("UPDATE requests SET is_open = 0 WHERE rowid = ?", (row.lastrowid,))
    return [f"contact {page}.{number}" for number in range(5)]


def totals() -> tuple[int, int]:
    """Return how many requests it has answered, and how many it has refused."""
    with closing(_books()) as books:
        query = "SELECT (SELECT count(*) FROM requests), (SELECT count(*) FROM refusals)"
        return books.execute(query).fetchone()


def _books() -> sqlite3.Connection:
    books = sqlite3.connect("provider.db", timeout=30, isolation_level=None)
    books.execute("PRAGMA synchronous = OFF")
    books.execute("CREATE TABLE IF NOT EXISTS requests (tenant, at, is_open)")
    books.execute("CREATE TABLE IF NOT EXISTS refusals (tenant)")
    return books
