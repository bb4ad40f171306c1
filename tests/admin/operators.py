"""One operator at each of the three tools. Each looks at a run, and later acts on what they saw."""

import json

from click.testing import CliRunner

from skipper_celery.cli import main


class AtTheSite:
    def __init__(self, site):
        self._site = site

    def look(self, id):
        return self._site.run(id)

    def repair(self, verb, id, seen):
        """Gives the refusal, or None."""
        page = self._site.submit(seen, verb)
        assert page.status in (200, 409)
        return page.text if page.status == 409 else None

    def show(self, id):
        return self._site.run(id).text

    def unused(self, id):
        return self._site.run(id, tab="unused_signals").text


class AtTheApi:
    def __init__(self, site):
        self._site = site

    def look(self, id):
        return self._site.get("run", id=id).json["step"]

    def repair(self, verb, id, seen):
        response = self._site.post(f"run/{verb}", {"step": seen} if seen else {}, id=id)
        assert response.status_code in (200, 409)
        return response.json.get("error")

    def unused(self, id):
        return json.dumps(self._site.get("run/unused_signals", id=id).json["entries"])


class AtATerminal:
    def __init__(self, skipper):
        self._skipper = skipper

    def run(self, *words):
        result = CliRunner().invoke(main, words, obj=self._skipper, catch_exceptions=False)
        assert result.exit_code in (0, 1), result.output
        return result

    def look(self, id):
        step = json.loads(self.run("show", id, "--json").stdout)["step"]
        assert step in self.show(id)
        return step

    def repair(self, verb, id, seen):
        result = self.run(verb, id, *(["--step", seen] if seen else []))
        return result.output if result.exit_code else None

    def show(self, id):
        return self.run("show", id).output

    def unused(self, id):
        return self.run("unused", id).output
