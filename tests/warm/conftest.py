import pytest

from skipper_engine.execution import frames
from skipper_engine.execution.cache import Cache


@pytest.fixture
def new_cache(monkeypatch):
    """Makes caches that keep every run, unless told otherwise."""
    # What this process grows by is noise here, with the whole suite in it.
    monkeypatch.setattr(frames, "process_memory", lambda: 0)
    made = []

    def new(**limits):
        made.append(Cache(**{"shortest": 1, "replays_at_growth": 10**6} | limits))
        return made[-1]

    yield new
    for cache in made:
        cache.clear()


@pytest.fixture
def cache(h, new_cache):
    """The harness's one worker has this."""
    h._cache = new_cache()
    return h._cache


@pytest.fixture
def replays():
    """Workflows append to it on their first line."""
    return []
