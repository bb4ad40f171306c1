"""Skipper gives any Celery app durable workflows. Use it as `import skipper_celery as sk`."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from skipper_celery.api import *  # noqa: F403
else:
    # On first use, because every `celery` and `pytest` command imports this package for its plugin.
    def __getattr__(name):
        is_private = name.startswith("_") and name != "__all__"
        if is_private or not name.isidentifier() or find_spec(f"{__name__}.{name}"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        api = import_module(f"{__name__}.api")
        globals().update({public: getattr(api, public) for public in ("__all__", *api.__all__)})
        if name not in globals():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__():
        return __getattr__("__all__")
