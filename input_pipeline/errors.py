"""The one exception that commands show without a traceback."""


class UserError(Exception):
    """A fault in the user's files or settings. The message names the cause and the fix."""
