"""What a run of the benchmarks ran on, and its raw figures as JSON."""

import json
import os
import platform
from dataclasses import asdict
from datetime import UTC, datetime
from importlib.metadata import distributions
from pathlib import Path

import psutil

FOLDER = Path(__file__).parents[1] / "results"
PACKAGES = ("celery", "dbos", "psycopg", "restate-sdk", "sqlalchemy")


def setting(postgresql, redis):
    installed = {package.name.lower(): package.version for package in distributions()}
    with redis.client() as client:
        redis_version = client.info("server")["redis_version"]
    return ", ".join(
        [
            f"{os.cpu_count()} {platform.machine()} cores",
            f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
            f"Python {platform.python_version()}",
            f"PostgreSQL {postgresql.show('server_version').split()[0]}",
            f"Redis {redis_version}",
            *(f"{name} {installed[name]}" for name in PACKAGES if name in installed),
        ]
    )


def save(results, **facts):
    FOLDER.mkdir(exist_ok=True)
    path = FOLDER / f"{datetime.now(UTC):%Y%m%d-%H%M%S}.json"
    path.write_text(json.dumps({**facts, "results": list(map(asdict, results))}, indent=2))
    return path
