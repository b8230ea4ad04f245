"""Format the validation errors of stored files."""

from pydantic import ValidationError

from mmdefect.utils.messages import describe_error


def describe_validation_error(error: Exception) -> str:
    """Return one line that names the first invalid key and its value."""
    if not isinstance(error, ValidationError):
        return describe_error(error)
    detail = error.errors()[0]
    key, message = '.'.join(map(str, detail['loc'])), detail['msg']
    if detail['type'] == 'missing':
        return f'{key} is missing'
    if message.startswith('Input should'):
        return f'{key} must{message.removeprefix("Input should")}, got {detail["input"]!r:.60}'
    return f'{key}: {message.removeprefix("Value error, ").rstrip(".")}'.removeprefix(': ')
