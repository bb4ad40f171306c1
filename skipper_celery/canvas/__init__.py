"""This package joins Skipper to plain Celery: tasks can be actions, and workflows can be tasks."""
