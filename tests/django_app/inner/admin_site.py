"""The admin site in a project with logins. It is also that project's URLconf."""

from io import StringIO
from urllib.parse import urlencode

from django.conf import settings
from django.contrib import admin
from django.contrib.auth.models import Permission, User
from django.core.management import call_command
from django.db import OperationalError, connection
from django.test import Client, TestCase, TransactionTestCase
from django.urls import include, path, reverse

import skipper_celery as sk
from skipper_celery.testing import Harness
from tests.admin.reader import Page, Visitor

urlpatterns = [
    path("admin/", admin.site.urls),
    path("our runs/", include("skipper_celery.django.urls")),
]
ROOT = "/our%20runs/"
ID = "../ü \0"


@sk.action
def broken() -> int:
    raise TypeError("a bug")


@sk.workflow
def stuck() -> int:
    return broken()


def user(name, *permissions, is_staff=True):
    made = User.objects.create(username=name, is_staff=is_staff)
    made.user_permissions.set(Permission.objects.filter(codename__in=permissions))
    return made


def visitor(who):
    client = Client(enforce_csrf_checks=True)
    client.force_login(who)
    return Visitor(client, ROOT)


class Cases:
    def setUp(self):
        self.h = self.enterContext(Harness())
        self.stuck = stuck.handle(ID).start()
        self.h.drain()
        self.operator = user("ann", "change_run")

    def test_a_repair(self):
        site = visitor(self.operator)
        page = site.open(site.open(ROOT + "runs").links["../ü \\x00"])
        self.assertEqual(site.submit(page, "resolve", value="x").status, 400)
        self.assertEqual(site.client.post(page.form("resolve")[0]).status_code, 403)
        self.assertIn("by ann", site.submit(page, "resolve", value="7").text)
        self.assertEqual(self.stuck.result(), 7)


class WithRealCommits(Cases, TransactionTestCase):
    def test_the_request_is_in_no_transaction(self):
        atomic, site = [], visitor(self.operator)

        def note(execute, *arguments):
            atomic.append(connection.in_atomic_block)
            return execute(*arguments)

        with connection.execute_wrapper(note):
            site.open(ROOT)
        self.assertEqual(set(atomic[:2]), {False})


class InATestCase(Cases, TestCase):
    def test_a_repair_without_the_csrf_middleware(self):
        with self.settings(MIDDLEWARE=[m for m in settings.MIDDLEWARE if "csrf" not in m]):
            self.test_a_repair()

    async def test_under_asgi(self):
        client = self.async_client
        await client.aforce_login(self.operator)
        action, form = Page(await client.get(ROOT + "run", {"id": ID})).form("retry")
        kind = "application/x-www-form-urlencoded"
        response = await client.post(action, urlencode(form), content_type=kind)
        self.assertEqual(response.status_code, 303)
        response = await client.post(ROOT + "api/pause?workflow=stuck", {}, "application/json")
        self.assertEqual(response.json(), {})

    def test_who_gets_in(self):
        self.assertEqual(reverse("skipper:index"), ROOT)
        self.assertIn("/admin/login/?next=", self.client.get(ROOT + "runs").url)
        for outsider in (user("staff"), user("customer", "change_run", is_staff=False)):
            self.assertEqual(visitor(outsider).open(ROOT).status, 403)

        site = visitor(user("support", "view_run"))
        self.assertIn("read only", site.run(ID).text)
        response = site.client.post(ROOT + "api/pause?workflow=stuck", {}, "application/json")
        self.assertEqual(response.status_code, 403)

        User.objects.update(is_active=False)
        self.assertEqual(site.open(ROOT).status, 302)

    def test_djangos_admin_links_to_it_and_it_links_back(self):
        site = visitor(user("support", "view_run"))
        link = site.open("/admin/").links["Runs"]
        self.assertEqual(site.client.get(link).url, ROOT)
        self.assertEqual(site.open(ROOT).links["Django admin"], "/admin/")
        self.assertNotIn("Runs", visitor(user("staff")).open("/admin/").links)

    def test_a_form_outlives_its_session(self):
        site = visitor(self.operator)
        action, values = site.run(ID).form("resolve")
        del site.client.cookies[settings.SESSION_COOKIE_NAME]
        asked = site.client.post(action, values | {"field.value": "7"})
        self.assertContains(asked, 'name="field.value" value="7"', status_code=401)
        self.assertContains(asked, "/admin/login/?next=/our%20runs/", status_code=401)
        self.assertEqual(site.get("runs").status_code, 401)

    def test_an_outage_before_the_user_is_known(self):
        def down(*_):
            raise OperationalError("secret-host is down")

        site = visitor(self.operator)
        with connection.execute_wrapper(down):
            page = site.open(ROOT)
        self.assertEqual(page.status, 503)
        self.assertNotIn("secret-host", page.text)

    def test_the_model_with_no_table_is_in_nobodys_way(self):
        for options in ([], ["--all"]):
            call_command("dumpdata", "skipper", *options, stdout=(dump := StringIO()))
            self.assertEqual(dump.getvalue(), "[]")
        call_command("makemigrations", "--check", stdout=(said := StringIO()))
        self.assertIn("No changes", said.getvalue())
