"""The reference pages keep up with the code."""

import ast
import inspect
import re
from functools import cached_property
from importlib import import_module
from pkgutil import resolve_name

import pytest

from skipper_celery.settings import Settings
from tests.docs.test_examples import ROOT

REFERENCE = ROOT / "docs/reference"
PUBLIC_MODULES = [f"skipper_celery{part}" for part in ("", ".testing", ".admin", ".flask")]
ENTRIES = {
    name if "." in name else f"skipper_celery.{name}": (kind, options)
    for kind, name, options in re.findall(
        r"^\.\. (auto\w+|data):: ([\w.]+).*\n((?:   :.*\n)*)",
        (REFERENCE / "api.rst").read_text(),
        re.MULTILINE,
    )
}


def listed(option, options):
    return re.findall(r"\w+", "".join(re.findall(f":{option}:(.*)", options)))


@pytest.mark.parametrize("module", PUBLIC_MODULES)
def test_every_public_name_has_an_entry(module):
    names = {f"{module}.{name}" for name in import_module(module).__all__}
    assert names - ENTRIES.keys() == set()


def test_every_entry_and_each_of_its_methods_has_a_docstring():
    """Sphinx would leave a method without one out of the page, and say nothing."""
    bare = []
    for path, (kind, options) in ENTRIES.items():
        thing = resolve_name(path)
        if kind != "data" and not thing.__doc__:
            bare.append(path)
        if kind == "autoclass":
            names = dir(thing) if ":inherited-members:" in options else vars(thing)
            for name in {*(listed("members", options) or names)} - {
                *listed("exclude-members", options)
            }:
                member = getattr(thing, name, None)
                is_shown = inspect.isroutine(member) or isinstance(
                    member, property | cached_property
                )
                if is_shown and not name.startswith("_") and not inspect.getdoc(member):
                    bare.append(f"{path}.{name}")
    assert bare == []


def test_every_setting_is_listed():
    page = (REFERENCE / "settings.md").read_text()
    assert {*re.findall(r"^\| `(\w+)`", page, re.MULTILINE)} == {*Settings.__annotations__}


def quoted_reasons():
    cells = re.findall(r'^\| (".*?) \|', (REFERENCE / "blocked.md").read_text(), re.MULTILINE)
    return [quote for cell in cells for quote in re.findall(r'"(.*?)"', cell)]


def texts_in(*trees):
    nodes = (node for tree in trees for node in ast.walk(tree))
    return "\n".join(str(node.value) for node in nodes if isinstance(node, ast.Constant))


@pytest.fixture(scope="module")
def blocking_code():
    folders = ("turn", "steps", "execution", "machine")
    files = [f for name in folders for f in (ROOT / "engine/skipper_engine" / name).glob("*.py")]
    return [ast.parse(file.read_text()) for file in files]


def test_the_quoted_reasons_are_ones_that_runs_are_given(blocking_code):
    texts = texts_in(*blocking_code)
    assert [quote for quote in quoted_reasons() if quote not in texts] == []


def test_each_reason_that_a_block_spells_out_is_listed(blocking_code):
    calls = (n for tree in blocking_code for n in ast.walk(tree) if isinstance(n, ast.Call))
    reasons = [texts_in(call.args[0]) for call in calls if ast.unparse(call.func) == "Block"]
    # The first is told of in prose, and the second ends the run before anyone can see it.
    known = [*quoted_reasons(), "doesn't know", "The run was cancelled by force."]
    assert len(reasons) > 15
    assert [r for r in reasons if r.strip() and not any(words in r for words in known)] == []


def test_the_index_lists_every_page():
    links = re.findall(r"^- \[.*?\]\((.*?)\)", (ROOT / "docs/index.md").read_text(), re.MULTILINE)
    pages = {*(ROOT / "docs").glob("*/*.md"), REFERENCE / "api.rst"}
    assert pages - {ROOT / "docs" / link for link in links} == set()
