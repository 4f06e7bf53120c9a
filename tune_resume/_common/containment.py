"""Keeps a failure of tune_resume from ending the user's run, and warns of the feature that is lost."""

import contextlib
import contextvars
import logging
from collections.abc import Callable, Iterator
from typing import Any

from tune_resume.errors import ResumeError

logger = logging.getLogger(__name__)

_collected: contextvars.ContextVar[list[str] | None] = contextvars.ContextVar("obstacles", default=None)


def obstacle(text: str) -> None:
    """Warn of something that will stand in a resume's way. Under `refusing_obstacles` it is an error."""
    collected = _collected.get()
    if collected is None:
        logger.warning("%s", text)
    elif text not in collected:
        collected.append(text)


class ignored(contextlib.suppress):
    """Go on after any error in a block, where that costs the user nothing. The debug log keeps the error."""

    def __init__(self) -> None:
        super().__init__(Exception)

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool:
        if isinstance(error, Exception):
            logger.debug("Going on after an error.", exc_info=error)
        return super().__exit__(kind, error, traceback)


class Refusal(ResumeError):
    """A launch that is stopped on purpose, and not by a failure of ours."""


@contextlib.contextmanager
def refusing_obstacles(is_strict: bool) -> Iterator[None]:
    """If strict, the obstacles that are met meanwhile are raised together at the end."""
    collected: list[str] = []
    token = _collected.set(collected if is_strict else None)
    try:
        yield
    finally:
        _collected.reset(token)
    if collected:
        raise Refusal(*(f"{text}\nstrict=True makes this an error." for text in collected))


class Containment:
    """Turns an exception into the loss of one feature, with one warning for each feature.

    `is_first` lets several processes agree on which of them warns.
    """

    def __init__(self, is_first: Callable[[str], bool] = lambda loss: True) -> None:
        self.is_first = is_first
        self._reported: set[str] = set()

    @contextlib.contextmanager
    def __call__(self, loss: str) -> Iterator[None]:
        """`loss` is a sentence, without its full stop, that says what a failure of the block costs."""
        try:
            yield
        except Exception as error:
            logger.debug("%s", loss, exc_info=True)
            self.warn_once(loss, f"{loss}, because of {error!r}.")

    @contextlib.contextmanager
    def forgetting(self) -> Iterator[None]:
        """Forget the warnings of a block whose output is silenced, so that they can be given again."""
        before = set(self._reported)
        try:
            yield
        finally:
            self._reported = before

    def warn_once(self, topic: str, text: str) -> bool:
        """Warn unless the topic has had its warning. Returns whether this call warned."""
        if topic in self._reported:
            return False
        self._reported.add(topic)
        is_first = self.is_first(topic)
        if is_first:
            obstacle(text)
        return is_first


contained = Containment()  # for this process as a whole; a worker's hook makes it ask the other workers
