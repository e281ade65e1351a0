"""The one error whose message is meant for the reader, in place of a traceback."""


class DidaError(Exception):
    """Bad input, missing data or a diverged run. The message names the cause."""

    def _render_traceback_(self) -> list[str]:
        """Make notebooks, too, show the message alone."""
        return [f"DidaError: {self}"]
