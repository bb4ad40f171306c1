"""The app of a worker that has a long run, and a plain task to look for what that leaks."""

from tests.support import journal
from tests.workers.bare_app import app
from tests.workers.counting import customer


@app.task(name="warm.plain", shared=False)
def plain():
    journal.note("plain", customer=customer.get())
