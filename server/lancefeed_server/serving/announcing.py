"""`serve --announce`."""

import logging
import socket
import threading
from dataclasses import replace

from lancefeed_server.settings import Settings
from lancefeed_wire import announcements

log = logging.getLogger("lancefeed.worker")


def keep_announcing(settings: Settings, stop: threading.Event) -> None:
    """Writes the worker's entry, renews it in the background, and withdraws it at the `stop`."""
    folder = settings.announce
    assert folder
    is_everywhere = settings.host in ("0.0.0.0", "::")
    address = replace(
        settings, host=socket.gethostname() if is_everywhere else settings.host
    ).address
    announcements.announce(folder, address)

    def renew() -> None:
        is_stopped = False
        while not is_stopped:
            try:
                if is_stopped := stop.wait(announcements.RENEW_SECONDS):
                    announcements.file_for(folder, address).unlink(missing_ok=True)
                else:
                    announcements.announce(folder, address)
            except OSError as error:
                log.warning("the worker's entry in %s cannot be changed: %s", folder, error)

    threading.Thread(target=renew, name="lancefeed-announce", daemon=True).start()
