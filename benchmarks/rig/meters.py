"""What processes and servers have used."""

from collections import Counter
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def metered(contender, redis):
    """Gives a Counter that, after the block, has what the contender used in it."""
    database = contender.database.server
    servers = [database, redis] if database else [redis]

    def counters():
        return {name: n for server in servers for name, n in server.counters().items()}

    def clocks():
        groups = {"app CPU ms": contender.processes, "Redis CPU ms": [redis.process]}
        if database:
            groups["database CPU ms"] = [database.process]
        return {name: 1000 * cpu_seconds(group) for name, group in groups.items()}

    # The clocks are read on the inside, as reading a counter takes a server's CPU.
    usage, before = Counter(), counters() | clocks()
    yield usage
    after = clocks() | counters()
    usage.update({name: after[name] - before[name] for name in before})


def cpu_seconds(processes):
    # With the time of children that have exited, such as a closed connection's backend.
    return _total(processes, lambda process: sum(process.cpu_times()[:4]))


def resident_mib(processes):
    return _total(processes, lambda process: process.memory_info().rss) / 2**20


def resident_mib_by_pid(processes):
    return {process.pid: process.memory_info().rss / 2**20 for process in _families(processes)}


def threads(processes):
    return _total(processes, psutil.Process.num_threads)


def _total(processes, read):
    total = 0
    for process in _families(processes):
        with suppress(psutil.NoSuchProcess):
            total += read(process)
    return total


def _families(processes):
    for leader in (psutil.Process(process.pid) for process in processes):
        yield from (leader, *leader.children(recursive=True))
