"""A replacement for the `time` module in which sleeping takes no real time."""

import threading


class FakeClock(threading.local):
    """Each thread has its own time, which only its own sleeps advance."""

    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += max(seconds, 1e-6)
