"""The Flask integration: `Skipper.init_app` uses its framework, and apps mount its blueprint."""

from skipper_celery.flask.blueprint import admin_blueprint
from skipper_celery.flask.framework import FlaskFramework

__all__ = ["FlaskFramework", "admin_blueprint"]
