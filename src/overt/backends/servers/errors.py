"""The one fault of a server after which a run can go on."""

from overt.errors import ServerError


class SamplesLeft(ServerError):
    """The job ran to its end, but some of its requests got no answer."""
