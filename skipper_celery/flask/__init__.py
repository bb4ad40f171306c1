"""This package joins Skipper to Flask and Flask-SQLAlchemy, and mounts the admin site."""

from skipper_celery.flask.blueprint import admin_blueprint

__all__ = ["admin_blueprint"]
