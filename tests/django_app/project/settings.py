import json
import os
import sys

import pymysql

# Django takes the first driver that it can import.
if os.environ["SKIPPER_TESTS_DRIVER"] == "pymysql":
    pymysql.install_as_MySQLdb()
elif os.environ["SKIPPER_TESTS_DRIVER"] == "psycopg2":
    sys.modules["psycopg"] = None

SECRET_KEY = "tests"
ALLOWED_HOSTS = ["testserver"]
ROOT_URLCONF = "tests.django_app.project.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
INSTALLED_APPS = ["skipper_celery.django", "tests.django_app.project.ledger"]
# SQLite stays in Django's default mode, which is the harder one.
SILENCED_SYSTEM_CHECKS = ["skipper.W002"]

CELERY_BROKER_URL = "memory://"
CELERY_SKIPPER_SWEEP_INTERVAL = 0.25

# DATABASES, and whatever else a test sets.
globals().update(json.loads(os.environ["SKIPPER_TESTS_DJANGO"]))
