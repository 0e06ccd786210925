"""Objects in S3-compatible storage. One is downloaded when its ETag changes, and dropped when it goes."""

import fnmatch
import re
from pathlib import Path, PurePosixPath

import boto3
from botocore import exceptions
from botocore.config import Config

from trainshed.data.remote.downloads import store
from trainshed.data.remote.mirrors import Secrets, mirror_of
from trainshed.runtime.errors import InputError, Outage
from trainshed.runtime.storage import fingerprint

_OPTIONS = {
    "aws_access_key_id": "AWS_ACCESS_KEY_ID",
    "aws_secret_access_key": "AWS_SECRET_ACCESS_KEY",
    "aws_session_token": "AWS_SESSION_TOKEN",
    "endpoint_url": "AWS_ENDPOINT_URL",
    "region_name": "AWS_REGION",
}
_FOLDER_MARKS = ("/", "_$folder$")  # empty objects that stand for folders
_LOST = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError)


def _matches(key: str, pattern: str) -> bool:
    path = PurePosixPath(key)
    if path.is_absolute() or key.endswith(_FOLDER_MARKS) or any(part.startswith(".") for part in path.parts):
        return False
    if "**" in pattern:
        return fnmatch.fnmatchcase(key, pattern.replace("**/", "*"))
    is_inside = not pattern or key.startswith(f"{pattern.rstrip('/')}/")
    return is_inside or (key.count("/") == pattern.count("/") and fnmatch.fnmatchcase(key, pattern))


def _keep_only(files: set[Path], folder: Path) -> None:
    """Emptied folders go too: one named `_delta_log` would still tell how to read the rest."""
    for path in sorted(folder.rglob("*"), reverse=True):
        if path.is_dir():
            if not any(path.iterdir()):
                path.rmdir()
        elif path not in files:
            path.unlink()


def update(url: str, secrets: Secrets) -> str:
    try:
        return _update(url, secrets)
    except _LOST:
        raise Outage(f"the storage of {url} does not answer") from None
    except exceptions.ClientError as error:
        status, code = error.response["ResponseMetadata"]["HTTPStatusCode"], error.response["Error"]["Code"]
        if status >= 500 or status in (412, 429) or code == "NoSuchKey":  # the last two: changed since the listing
            raise Outage(f"the storage of {url} answers {code}") from None
        raise InputError(f"{url}: the storage answers {code}") from None
    except exceptions.NoCredentialsError:
        raise InputError(f"{url}: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or data.credentials") from None
    except exceptions.ParamValidationError:
        raise InputError(f"{url}: should be s3://BUCKET/KEY") from None


def _update(url: str, secrets: Secrets) -> str:
    (bucket, _, pattern), folder = url.removeprefix("s3://").partition("/"), mirror_of(url)
    options = {option: secrets.get(name) for option, name in _OPTIONS.items()}
    client = boto3.Session().client("s3", config=Config(retries={"mode": "standard"}, connect_timeout=10), **options)
    pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=re.split(r"[*?\[]", pattern)[0])
    tags = {
        entry["Key"]: entry["ETag"]
        for page in pages
        for entry in page.get("Contents", [])
        if _matches(entry["Key"], pattern)
    }
    folders = {str(parent) for key in tags for parent in PurePosixPath(key).parents}
    if not (tags := {key: tag for key, tag in tags.items() if key not in folders}):
        raise InputError(f"no object matches {url}")
    notes = {key: folder / f".{fingerprint(key, tag)}" for key, tag in tags.items()}
    _keep_only({*notes.values(), *(folder / key for key in tags)}, folder)
    changed = [key for key in tags if not (notes[key].exists() and (folder / key).exists())]
    for key in changed:
        found = client.get_object(Bucket=bucket, Key=key, IfMatch=tags[key])
        store(
            found["Body"].iter_chunks(1 << 20), found.get("ContentEncoding", ""), folder / key, f"s3://{bucket}/{key}"
        )
        notes[key].touch()
    return f"{len(changed):,} of {len(tags):,} objects"
