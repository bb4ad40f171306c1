"""Django's admin loads this module, and so lists Skipper's site on its index."""

from typing import Any

from django.contrib import admin
from django.http import HttpResponseRedirect
from django.urls import NoReverseMatch, path, reverse

from skipper_celery.django.models import Run


@admin.register(Run)
class RunAdmin(admin.ModelAdmin):  # type: ignore[misc]
    """This entry has no pages of its own. It is listed only if the site is mounted."""

    def get_urls(self) -> list[Any]:
        view = self.admin_site.admin_view(lambda _: HttpResponseRedirect(self._address() or ".."))
        return [path("", view, name="skipper_run_changelist")]

    def has_module_permission(self, request: Any) -> bool:
        return bool(self._address() and super().has_module_permission(request))

    def has_add_permission(self, request: Any) -> bool:
        return False

    def has_delete_permission(self, request: Any, obj: Any = None) -> bool:
        return False

    def _address(self) -> str | None:
        try:
            return str(reverse("skipper:index"))
        except NoReverseMatch:
            return None
