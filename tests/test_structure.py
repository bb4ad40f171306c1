"""The shape of the two packages: no large import circles, docstrings, and who sets whose fields."""

import ast
from itertools import filterfalse
from pathlib import Path
from textwrap import dedent

import grimp
import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = [ROOT / "skipper_celery", ROOT / "engine" / "skipper_engine"]
LARGEST_CIRCLE = 3


def parse(*packages):
    """Return the syntax tree of each module in these folders, by the module's name."""
    trees = {}
    for package in packages:
        for path in sorted(package.rglob("*.py")):
            parts = path.relative_to(package.parent).with_suffix("").parts
            name = ".".join(parts).removesuffix(".__init__")
            trees[name] = ast.parse(path.read_text(encoding="utf-8"))
    return trees


@pytest.fixture(scope="module")
def ours():
    return parse(*PACKAGES)


@pytest.fixture
def sample(tmp_path, monkeypatch):
    """Writes the package `sample` with a module for each keyword, and returns its folder."""

    def write(**modules):
        (folder := tmp_path / "sample").mkdir()
        for name, source in {"__init__": "", **modules}.items():
            (folder / f"{name}.py").write_text(dedent(source))
        monkeypatch.syspath_prepend(tmp_path)
        return folder

    return write


def large_circles(*packages):
    """Return each group of too many modules that all import each other, directly or not."""
    graph = grimp.build_graph(*packages, cache_dir=None)
    upstream, downstream = graph.find_upstream_modules, graph.find_downstream_modules
    circles = {
        frozenset({module, *upstream(module) & downstream(module)}) for module in graph.modules
    }
    return sorted(sorted(circle) for circle in circles if len(circle) > LARGEST_CIRCLE)


def test_no_import_circle_has_more_than_three_files():
    assert large_circles(*(package.name for package in PACKAGES)) == []


def test_a_circle_is_found_through_type_only_and_lazy_imports(sample):
    sample(
        a="from sample import b",
        b="from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    from sample import c",
        c="def lazily():\n    from sample import d",
        d="from sample import a, x",
        x="from sample import y",
        y="from sample import z",
        z="from sample import x",
    )
    assert large_circles("sample") == [["sample.a", "sample.b", "sample.c", "sample.d"]]


def undocumented(trees):
    """Return the modules and public classes with no docstring, bar migrations and empty files."""
    found = []
    for module, tree in trees.items():
        if "migrations" in module.split(".") or not tree.body:
            continue
        if not ast.get_docstring(tree):
            found.append(module)
        for node in tree.body:
            is_public_class = isinstance(node, ast.ClassDef) and not node.name.startswith("_")
            if is_public_class and not ast.get_docstring(node):
                found.append(f"{module}.{node.name}")
    return found


def test_every_module_and_public_class_has_a_docstring(ours):
    bare = undocumented(ours)
    assert not bare, "\n".join(["These have no docstring:", *bare])


def test_missing_docstrings_are_found(sample):
    folder = sample(
        bare="class Told:\n    'It says what it is.'",
        told="'It says what it is.'\nclass Bare: ...\nclass _Private: ...",
    )
    assert undocumented(parse(folder)) == ["sample.bare", "sample.told.Bare"]


# These objects are other libraries', and have a field with the name of one of ours.
THIRD_PARTY = {
    ("skipper_celery.canvas.workflow_tasks", "task.queue"),  # a Celery task
    ("skipper_celery.django.pool", "twin.connection"),  # Django's DatabaseWrapper
    ("skipper_celery.worker.plugin", "app.skipper"),  # the Celery app
    ("skipper_celery.worker.spawning", "copy.skipper"),  # the same, in a spawned child
    ("skipper_engine.execution.execution", "self._greenlet.parent"),
    ("skipper_engine.logs", "record.args"),  # a logging.LogRecord
}


def nodes(tree, *kinds):
    return [node for node in ast.walk(tree) if isinstance(node, kinds)]


def assignments(tree):
    """Return each `x.y` that is assigned or deleted."""
    return [node for node in nodes(tree, ast.Attribute) if not isinstance(node.ctx, ast.Load)]


def is_on_self(target):
    return isinstance(target.value, ast.Name) and target.value.id in ("self", "cls")


def declared_fields(tree):
    """Return the names that a module's classes declare, in their bodies or through `self`."""
    names = set()
    for cls in nodes(tree, ast.ClassDef):
        names.update(target.attr for target in assignments(cls) if is_on_self(target))
        for line in cls.body:
            if isinstance(line, ast.Assign | ast.AnnAssign):
                names.update(n.id for n in nodes(line, ast.Name) if isinstance(n.ctx, ast.Store))
    return names


def typed_variables(function):
    """Yield each variable that is annotated with a name or made by calling one, and that name."""
    for node in ast.walk(function):
        match node:
            case (
                ast.arg(arg=variable, annotation=ast.Name(id=cls))
                | ast.AnnAssign(target=ast.Name(id=variable), annotation=ast.Name(id=cls))
                | ast.Assign(targets=[ast.Name(id=variable)], value=ast.Call(func=ast.Name(id=cls)))
            ):
                yield variable, cls


def set_from_outside(trees):
    """Return each module and target where it assigns a field of another module's class.

    It goes by the field's name. Where the module has a field of that name too, it goes by the
    variable's class, if the function shows that. It can't see what `setattr` sets.
    """
    fields = {module: declared_fields(tree) for module, tree in trees.items()}
    all_fields, found = set().union(*fields.values()), set()
    for module, tree in trees.items():
        for target in assignments(tree):
            if target.attr in all_fields and target.attr not in fields[module]:
                found.add((module, ast.unparse(target)))
        homes = {
            name.asname or name.name: line.module
            for line in nodes(tree, ast.ImportFrom)
            for name in line.names
        }
        for function in nodes(tree, ast.FunctionDef, ast.AsyncFunctionDef):
            for target in filterfalse(is_on_self, assignments(function)):
                for variable, cls in typed_variables(function):
                    is_theirs = target.attr in fields.get(homes.get(cls), ())
                    if is_theirs and ast.unparse(target.value) == variable:
                        found.add((module, ast.unparse(target)))
    return found


def test_no_field_is_set_from_another_module(ours):
    found = set_from_outside(ours)
    faults = [f"{module} sets {target}" for module, target in sorted(found - THIRD_PARTY)]
    assert not faults, "\n".join(["Give the class a method or an argument for this:", *faults])
    assert sorted(THIRD_PARTY - found) == [], "These need no longer be listed"


def test_fields_set_from_another_module_are_found(sample):
    folder = sample(
        owner="""
            class Run:
                status: str
                name = ""

                def __init__(self):
                    self.tries = 0

            def finish(run):
                run.status = "done"
        """,
        meddler="""
            from sample.owner import Run

            class Worker:
                name: str

                def take(self, given: Run, other, thread):
                    self.run.status, _ = "running", None
                    other.tries += 1
                    made = Run()
                    made.name = given.name = "theirs"
                    self.name = other.name = "its own"
                    thread.daemon = True
        """,
    )
    targets = ["self.run.status", "other.tries", "made.name", "given.name"]
    assert set_from_outside(parse(folder)) == {("sample.meddler", target) for target in targets}
