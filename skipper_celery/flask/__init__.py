"""This package joins Skipper to Flask and Flask-SQLAlchemy, and mounts the admin site."""

from skipper_celery.flask.blueprint import admin_blueprint
from skipper_celery.flask.framework import FlaskFramework

__all__ = ["FlaskFramework", "admin_blueprint"]
