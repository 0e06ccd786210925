"""Telling this machine from others that share its home."""

import os
import re
import socket


def machine_name() -> str:
    return re.sub(r"\W", "_", os.environ.get("TRAINSHED_MACHINE") or socket.gethostname())[:63]
