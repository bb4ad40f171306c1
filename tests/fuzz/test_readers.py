"""The fuzzer's samples are sound, and its readers do read them."""

import pytest

from skipper_engine.errors import CodecError
from skipper_engine.history.steps import branch_of
from tests.fuzz import readers

SAMPLES = list(readers.samples())


def test_every_reader_has_samples_and_accepts_them():
    for name, data in SAMPLES:
        readers.READERS[name](data)
    assert {name for name, _ in SAMPLES} == set(readers.READERS)


@pytest.mark.parametrize("name", readers.READERS)
def test_every_reader_refuses_half_a_sample(name):
    data = next(data for kind, data in SAMPLES if kind == name)
    with pytest.raises(CodecError):
        readers.READERS[name](data[: len(data) // 2])


def test_a_branch_with_a_damaged_name_is_shown_as_it_is():
    assert (branch_of("/1/0"), branch_of("/w")) == ("2.1", "/w")
