"""Django loads this module to set Skipper up as an installed app."""

from typing import Any

from django.apps import AppConfig
from django.core import checks
from django.db.models.signals import post_migrate
from django.utils.module_loading import autodiscover_modules

from skipper_celery import hosts
from skipper_celery.django.aliases import alias
from skipper_celery.django.checks import check_settings
from skipper_celery.django.framework import DjangoFramework


class SkipperConfig(AppConfig):  # type: ignore[misc]
    """This config installs the framework and its checks, and imports each app's `workflows`."""

    name = "skipper_celery.django"
    label = "skipper"
    verbose_name = "Skipper"

    def ready(self) -> None:
        if not isinstance(hosts.framework, DjangoFramework):
            hosts.use_framework(DjangoFramework())
        checks.register(check_settings, "skipper")
        post_migrate.connect(_after_migrate, sender=self, dispatch_uid="skipper")
        autodiscover_modules("workflows")


def _after_migrate(using: str, **_: Any) -> None:
    """Create the tables. This is no migration, so it works where tests turn those off too."""
    framework, skipper = hosts.framework, hosts.likeliest()
    if isinstance(framework, DjangoFramework) and using == alias():
        framework.migrate(has_own_database=skipper is not None and skipper.settings.has_database)
