"""These URLs mount the admin site: `path("skipper/", include("skipper_celery.django.urls"))`."""

from django.urls import path

from skipper_celery.django.views import admin_site

app_name = "skipper"
urlpatterns = [path("", admin_site, name="index"), path("<path:path>", admin_site, name="page")]
