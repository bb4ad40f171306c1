"""Each page's Python blocks run as one script. `# name.py` blocks are served by a real worker."""

import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.processes import Process

ROOT = Path(__file__).parents[2]
PAGES = [
    page
    for pattern in ("*.md", "tests/README.md", "examples/*/README.md", "docs/**/*.md")
    for page in sorted(ROOT.glob(pattern))
]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda p: p.name)
@pytest.mark.server
def test_the_examples_run(page, tmp_path):
    script = []
    for block in blocks(page):
        if module := re.match(r"# (\w+\.py)\n", block):
            (tmp_path / module[1]).write_text(block)
        else:
            script.append(block)
    (tmp_path / "example.py").write_text("\n".join(script))
    with ExitStack() as stack:
        if len(script) < len(blocks(page)):
            command = re.search(r"celery -A \w+ worker", page.read_text())[0].split()
            worker = Process([sys.executable, "-m", *command], tmp_path / "log", cwd=tmp_path)
            stack.callback(worker.kill)
        ran = subprocess.run(
            [sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True
        )
    assert ran.returncode == 0, ran.stderr + "".join(map(Path.read_text, tmp_path.glob("log")))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.slow
def test_the_dunning_example_runs(tmp_path):
    script = ROOT / "examples" / "dunning.py"
    ran = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    for line in ("ann: RECOVERED", "bob: CANCELLED", "s_PAST_DUE --> s_SUSPENDED: timeout"):
        assert line in ran.stdout


@pytest.mark.server
def test_the_tenant_sync_example_runs(tmp_path):
    script = ROOT / "examples" / "tenant_sync" / "run.py"
    ran = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert re.search(r"small: 15 contacts.*\nlarge: 300 contacts", ran.stdout), ran.stdout
    assert "nightly-small runs next at 17:30 UTC" in ran.stdout
