"""Reads what `-metrics-addr` serves."""

import urllib.error
import urllib.request


def get(port: int, path: str) -> tuple[int, str]:
    """The status and the body; status 0 if nothing listens."""
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}") as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError:
        return 0, ""
