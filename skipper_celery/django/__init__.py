"""This package is Skipper's Django app. Add "skipper_celery.django" to INSTALLED_APPS."""
