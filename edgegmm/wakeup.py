"""A socket pair that interrupts a thread which is blocked in `poll`."""

import select
import socket
from contextlib import suppress


class WakeupSocket:
    """Unlike `threading.Event`, it is safe in a signal handler, pollable, and unaffected by wall clock steps."""

    def __init__(self) -> None:
        self._sender, self._receiver = socket.socketpair()
        self._sender.setblocking(False)
        self._receiver.setblocking(False)
        self._poller = select.poll()
        self._poller.register(self._receiver, select.POLLIN)

    def fileno(self) -> int:
        """Return a descriptor that is readable from `notify` until `clear`."""
        return self._receiver.fileno()

    def notify(self) -> None:
        """Wake the waiting thread. Callable from any thread, also after `close`."""
        with suppress(OSError):  # a full buffer already holds a notification
            self._sender.send(b"!")

    def clear(self) -> None:
        """Discard pending notifications without blocking."""
        with suppress(BlockingIOError):
            self._receiver.recv(65536)

    def wait(self, timeout: float) -> None:
        """Block until notified, for at most `timeout` seconds, and clear the notification."""
        if self._poller.poll(max(timeout, 0) * 1000):
            self.clear()

    def close(self) -> None:
        self._sender.close()
        self._receiver.close()
