"""This package sends Skipper's messages, and adds its tasks and threads to Celery's workers."""
