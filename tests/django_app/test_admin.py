"""The admin site under Django."""

import pytest

CASES = "tests.django_app.inner.admin_site"
CONTRIB = ["admin", "auth", "contenttypes", "sessions"]


@pytest.mark.slow
def test_the_admin_site(sqlite_project):
    sqlite_project.database["ATOMIC_REQUESTS"] = True
    sqlite_project.settings |= {
        "ROOT_URLCONF": CASES,
        "INSTALLED_APPS": ["skipper_celery.django", *(f"django.contrib.{app}" for app in CONTRIB)],
        "MIDDLEWARE": [
            "django.contrib.sessions.middleware.SessionMiddleware",
            "django.middleware.common.CommonMiddleware",
            "django.middleware.csrf.CsrfViewMiddleware",
            "django.contrib.auth.middleware.AuthenticationMiddleware",
        ],
        # Django's admin is here only for its login address.
        "SILENCED_SYSTEM_CHECKS": ["skipper.W002", "admin.E403", "admin.E406", "admin.E409"],
    }
    assert "Ran 8 tests" in sqlite_project.manage("test", CASES, "--noinput")
