"""One file over HTTP, asked for with what the server said of the last copy."""

import json
import re
from pathlib import Path
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry
from urllib3.exceptions import HTTPError

from trainshed.data.remote.downloads import store
from trainshed.data.remote.mirrors import Secrets, local_pattern
from trainshed.runtime.errors import InputError, Outage
from trainshed.runtime.storage import publishing

_CONDITIONS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}
_PASSING = (408, 429, 500, 502, 503, 504)


def update(url: str, secrets: Secrets) -> str:
    file = Path(local_pattern(url))
    note = file.with_name(".validators")
    headers = json.loads(note.read_text()) if note.exists() and file.exists() else {}
    # The host is in the name, so that no recipe or override can send the secret elsewhere.
    variable = "TRAINSHED_AUTH_" + re.sub(r"\W", "_", (urlsplit(url).hostname or "").replace("-", "__")).upper()
    headers |= {"Authorization": secrets[variable].strip()} if variable in secrets else {}
    try:
        with requests.Session() as session:
            session.mount(url, HTTPAdapter(max_retries=Retry(3, backoff_factor=0.3, status_forcelist=_PASSING)))
            response = session.get(url, headers=headers, stream=True, timeout=(10, 120))
            if response.status_code == 304:
                return "nothing new"
            if response.status_code != 200:
                advice = f"; set {variable} to the Authorization header" * (response.status_code in (401, 403))
                raise InputError(f"{url}: the server answers {response.status_code} {response.reason}{advice}")
            note.unlink(missing_ok=True)
            body = response.raw.stream(1 << 20, decode_content=False)
            store(body, response.headers.get("Content-Encoding", ""), file, url)
    except (ValueError, requests.exceptions.SSLError) as error:  # its text may hold the header
        raise error if isinstance(error, InputError) else InputError(f"{url}: {type(error).__name__}") from None
    except (requests.RequestException, HTTPError):
        raise Outage(f"{url} does not answer") from None
    with publishing(note) as draft:
        draft.write_text(
            json.dumps({ask: response.headers[told] for told, ask in _CONDITIONS.items() if told in response.headers})
        )
    return f"{file.stat().st_size:,} bytes"
