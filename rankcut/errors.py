"""The exception for errors that the user can fix."""


class InputError(Exception):
    """Invalid input. The message gives the cause and the fix. The CLI exits with status 2."""
