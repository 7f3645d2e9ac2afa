"""What the package raises."""


class Error(Exception):
    """The base of all the others."""


class Unavailable(Error):
    """No majority of nodes answered. A change may or may not have been made."""


class Refused(Error):
    """The request is wrong, and nothing was changed."""


class Forbidden(Error):
    """The API token is not known, or does not allow this."""


class NotFound(Error):
    """There is no such job or task."""


class NotGranted(Error):
    """Someone else held the lock for as long as the caller would wait."""


class TooSoon(NotGranted):
    """The lock was last granted less than `min_interval` ago."""


class LockLost(Error):
    """The lock was lost before its block ended, so another holder may have been at work too."""
