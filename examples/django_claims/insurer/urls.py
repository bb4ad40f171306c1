from claims import views
from django.contrib import admin
from django.urls import include, path

urlpatterns = [
    path("", views.index),
    path("claims/<int:pk>/", views.status, name="status"),
    path("claims/<int:pk>/review/", views.review, name="review"),
    path("bank/", views.bank_webhook),
    path("admin/", admin.site.urls),
    path("skipper/", include("skipper_celery.django.urls")),
]
