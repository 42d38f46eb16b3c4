"""All that figures need from a stream of predictions, in a size that does not grow with it."""

__all__: list[str] = []
