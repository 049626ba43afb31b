"""The library's log. Lines name tools and causes, never callers, arguments or values."""


def warn(message: str, *arguments: object) -> None:
    import logging  # a tenth of the import time, and most processes never log

    logging.getLogger("freshcall").warning(message, *arguments)
