"""Errors that the command line shows as a message instead of a traceback."""


class InputError(ValueError):
    """An input or argument is invalid; the message names it and the fix.

    Example:
        >>> import mmdefect
        >>> try:
        ...     mmdefect.Detector('absent.pth')
        ... except mmdefect.InputError as error:
        ...     print('absent.pth' in str(error))
        True
    """


class TooLargeError(InputError):
    """The input exceeds a documented limit."""


class RunError(RuntimeError):
    """Training or an export cannot continue; the message says which files were kept."""


def require_readable_format(path: object, version: int, max_version: int) -> None:
    if version > max_version:
        raise InputError(f'{path} was written by a newer mmdefect. Upgrade to read it.')
