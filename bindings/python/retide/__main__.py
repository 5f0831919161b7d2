"""The `retide` command."""

import signal
import sys

from retide import _native


def main() -> int:
    # Python's handler would only set a flag that nobody reads until the command returns.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.command(["retide", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
