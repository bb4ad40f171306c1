"""This package holds `manage.py skipper`."""
