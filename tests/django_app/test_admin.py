"""The admin site under Django."""

import pytest

CASES = "tests.django_app.inner.admin_site"
CONTRIB = ["admin", "auth", "contenttypes", "sessions"]
PROCESSORS = [
    "django.template.context_processors.request",
    "django.contrib.auth.context_processors.auth",
]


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
        "TEMPLATES": [
            {
                "BACKEND": "django.template.backends.django.DjangoTemplates",
                "APP_DIRS": True,
                "OPTIONS": {"context_processors": PROCESSORS},
            }
        ],
        "STATIC_URL": "/static/",
        # Django's admin is here only for its login and its index, which need no messages.
        "SILENCED_SYSTEM_CHECKS": ["skipper.W002", "admin.E404", "admin.E406", "admin.E409"],
    }
    assert "Ran 10 tests" in sqlite_project.manage("test", CASES, "--noinput")
