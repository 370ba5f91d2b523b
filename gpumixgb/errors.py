"""What the package raises and warns with."""


class InputError(ValueError):
    """An option, a table or a file cannot be used as given. The message names the remedy."""


class ModelError(InputError):
    """An analysis model cannot be fitted to these data."""


class DeviceError(RuntimeError):
    """The GPU that was asked for cannot be used."""


class PassedThroughWarning(UserWarning):
    """A column was left as it came: neither filled nor used as a predictor."""


class UnanswerableWarning(UserWarning):
    """Gaps are filled although no observed row shows what they should hold."""


class SuspectedCodeWarning(UserWarning):
    """A column of numbers holds a value that seems to stand for a gap."""
