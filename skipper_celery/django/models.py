"""The admin site's permissions belong to this model, which has no table."""

from typing import Any

from django.db import models


class _NoRows(models.Manager):  # type: ignore[misc]
    def get_queryset(self) -> Any:
        return super().get_queryset().none()  # dumpdata reads even unmanaged models


class Run(models.Model):  # type: ignore[misc]
    """This model grants `skipper.view_run` and `skipper.change_run`. Read runs with `runs()`."""

    id = models.CharField(primary_key=True, max_length=200)
    objects = _NoRows()

    class Meta:
        managed = False
        base_manager_name = "objects"
        default_permissions = ("view", "change")
