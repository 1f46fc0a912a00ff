"""Hold back signals while a thread or a process starts."""

import _signal as signal  # type: ignore[import-not-found]  # `signal` takes 6 ms to import


class signals_blocked:
    """What starts inside this block inherits that, and gets no signal until it asks to."""

    def __enter__(self) -> None:
        self.before = None
        if hasattr(signal, "pthread_sigmask"):
            self.before = signal.pthread_sigmask(signal.SIG_BLOCK, [])
            try:
                signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            except BaseException:  # that call runs the handlers of signals that have just come
                self.__exit__()
                raise

    def __exit__(self, *_: object) -> None:
        if self.before is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, self.before)
