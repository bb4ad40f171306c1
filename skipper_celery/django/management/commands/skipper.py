"""`manage.py skipper` runs the `skipper` command on the project's own app."""

import argparse
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

import click
from django.core.management.base import BaseCommand, CommandError

from skipper_celery import hosts
from skipper_celery.cli import main


class Command(BaseCommand):  # type: ignore[misc]
    """This command hands its arguments on to the `skipper` command."""

    help = "Find, repair and manage durable workflows."
    requires_system_checks = ()

    def run_from_argv(self, argv: list[str]) -> None:
        djangos = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        for applied in ("--settings", "--pythonpath"):
            djangos.add_argument(applied)
        main(djangos.parse_known_args(argv[2:])[1], "manage.py skipper", obj=hosts.likeliest())

    def print_help(self, prog_name: str, subcommand: str) -> None:
        main(["--help"], "manage.py skipper", standalone_mode=False)

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("args", nargs=argparse.REMAINDER, help="As for `skipper`.")

    def handle(self, *args: str, **options: Any) -> None:
        """Serve `call_command`, which must raise and not exit."""
        stdout, stderr = options.get("stdout") or sys.stdout, options.get("stderr") or sys.stderr
        try:
            with redirect_stdout(stdout), redirect_stderr(stderr):
                code = main(args, "manage.py skipper", obj=hosts.likeliest(), standalone_mode=False)
        except click.ClickException as error:
            raise CommandError(error.format_message(), returncode=error.exit_code) from error
        except click.Abort:
            raise CommandError("Nothing was done, as nobody agreed. Pass --yes.") from None
        if code:
            raise CommandError(f"skipper {args[0]} exited with {code}.", returncode=code)
