"""A child process that can be killed or frozen together with everything it started."""

import signal
import subprocess
from contextlib import suppress

import psutil

from tests.support import reaper
from tests.support.waiting import eventually


class Process:
    """Starts `command` in a new session, with its output appended to the file `log`."""

    def __init__(self, command, log, **popen_options):
        with open(log, "ab") as output:
            self._popen = subprocess.Popen(
                [str(part) for part in command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                **popen_options,
            )
        self.pid = self._popen.pid
        reaper.watch(self.pid)
        self._leader = psutil.Process(self.pid)

    @property
    def running(self):
        # Not poll(): that frees the pid, and kill() could then hit a stranger's process group.
        return _alive(self._leader)

    def send(self, signum):
        """Signal the main process alone, as a service manager does."""
        with suppress(psutil.NoSuchProcess):
            self._leader.send_signal(signum)

    def freeze(self):
        """Stop the whole tree, and return once no thread of it can run."""

        # The signal waits for one thread to be scheduled, and meanwhile the others go on. It is
        # also repeated for a child that was forked and left the group during the last pass.
        def has_stopped():
            tree = [self._leader, *self._signal_tree(signal.SIGSTOP)]
            return not any(map(_has_a_running_thread, tree))

        self._signal_tree(signal.SIGSTOP)
        eventually(has_stopped, message=f"process {self.pid} to stop")

    def thaw(self):
        self._signal_tree(signal.SIGCONT)

    def kill(self):
        """SIGKILL the whole tree, and return once it is gone."""
        descendants = self._signal_tree(signal.SIGKILL)
        reaper.forget(self.pid)
        self._popen.wait()
        eventually(lambda: not any(map(_alive, descendants)), message="killed processes to end")

    def wait(self, timeout=60):
        """Wait for the main process to end, remove what it left, and return its exit code."""
        eventually(lambda: not self.running, timeout, message=f"process {self.pid} to end")
        self.kill()
        return self._popen.returncode

    def stop(self, signum=signal.SIGTERM, timeout=60):
        """Ask for a clean shutdown, and kill what is still there after `timeout`."""
        try:
            self.thaw()
            self.send(signum)
            with suppress(AssertionError):
                self.wait(timeout)
        finally:
            self.kill()

    def _signal_tree(self, signum):
        if self._popen.returncode is not None:
            return []
        return reaper.signal_tree(self.pid, signum)


def _alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _has_a_running_thread(process):
    # A parent that is inside vfork() sleeps on, in disk sleep, for as long as its child is stopped.
    running = psutil.STATUS_RUNNING, psutil.STATUS_SLEEPING
    try:
        ids = [thread.id for thread in process.threads()] if psutil.LINUX else [process.pid]
    except psutil.NoSuchProcess:
        return False
    for id in ids:
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(id).status() in running:
                return True
    return False
