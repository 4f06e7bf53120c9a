"""Gives our log messages a name and a level, so that they stand out among Ray's tables."""

import logging


def label_of(record: logging.LogRecord) -> str:
    """Return the words that a message begins with."""
    return f"tune_resume {record.levelname}"


class _LastResort(logging.Handler):
    """Prints the messages that no other handler gets. Python's own would print their bare text."""

    def emit(self, record: logging.LogRecord) -> None:
        logger: logging.Logger | None = logging.getLogger(record.name)
        while logger:
            if any(handler is not self for handler in logger.handlers):
                return
            logger = logger.parent if logger.propagate else None
        printer = logging.StreamHandler()  # anew, as `sys.stderr` may have been replaced
        printer.setFormatter(logging.Formatter(f"{label_of(record)}: %(message)s"))
        printer.emit(record)


def show_messages() -> None:
    """Show messages from the level INFO on, unless the user has chosen a level for them."""
    logger = logging.getLogger("tune_resume")
    logger.setLevel(logger.level or logging.INFO)
    logger.addHandler(_LastResort())
