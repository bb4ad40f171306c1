import os
import secrets
from pathlib import Path

HERE = Path(__file__).resolve().parents[1]

SECRET_KEY = secrets.token_urlsafe()  # so a login lasts only as long as the process
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
ROOT_URLCONF = "insurer.urls"
INSTALLED_APPS = [
    *(f"django.contrib.{app}" for app in ("admin", "auth", "contenttypes", "sessions", "messages")),
    "django.contrib.staticfiles",
    "skipper_celery.django",
    "claims",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
STATIC_URL = "static/"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": HERE / "claims.db",
        "OPTIONS": {"transaction_mode": "IMMEDIATE", "timeout": 30},
    }
}

# A broker with no server. It has its own file, because a worker locks it at every poll.
CELERY_BROKER_URL = f"sqla+sqlite:///{HERE / 'broker.db'}"
CELERY_BROKER_TRANSPORT_OPTIONS = {"connect_args": {"timeout": 30}}

BANK_SECRET = os.environ.get("CLAIMS_BANK_SECRET", "")
REMINDER_SECONDS = float(os.environ.get("CLAIMS_REMINDER_SECONDS", 20))
