"""Under gevent each greenlet counts as a thread, and workflow code has one of its own."""

import subprocess
import sys

PROGRAM = """
from gevent import monkey

monkey.patch_all()

import django
from django.conf import settings
from django.utils import timezone, translation

settings.configure(
    INSTALLED_APPS=["django.contrib.contenttypes", "django.contrib.auth", "skipper_celery.django"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "app.db"}},
)
django.setup()

import skipper_celery as sk
from skipper_celery.testing import Harness
from skipper_engine.execution.cache import Cache

@sk.action
def look() -> str:
    return f"{translation.get_language()} {timezone.get_current_timezone_name()}"

@sk.workflow
def speaking() -> list[str]:
    seen = [translation.get_language(), look()]
    translation.activate("de")
    timezone.activate("Asia/Tokyo")
    seen.append(look())
    sk.sleep(1)
    return [*seen, look(), translation.get_language()]

@sk.workflow
def listening() -> list[str]:
    return [translation.get_language(), look()]

with Harness("sqlite://") as h:
    h._cache = Cache(shortest=1, replays_at_growth=100)
    run = speaking.handle().start()
    h.advance(1)
    print(*run.result(), translation.get_language(), sep=", ")
    with translation.override("fr"):
        print(*listening.handle().start_inline().result(), sep=", ")
"""


def test_actions_have_the_language_and_the_zone_of_their_workflow(tmp_path):
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=tmp_path, text=True)
    assert printed.splitlines() == [
        "en-us, en-us America/Chicago, de Asia/Tokyo, de Asia/Tokyo, de, en-us",
        "fr, fr America/Chicago",
    ]
