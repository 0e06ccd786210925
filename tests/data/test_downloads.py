"""What a server sends becomes the file, or the folder, that its name promises."""

import bz2
import gzip
import http.server
import threading
import zlib
from pathlib import Path

import boto3
import pyarrow as pa
import pytest

from tests.servers.stores import minio
from trainshed.data.files import expand
from trainshed.data.remote.mirrors import fetch, local_pattern
from trainshed.runtime.errors import InputError, Outage

CSV = b"y,x\n" + b"1,2\n0,3\n" * 500
GZIP, ZSTD, BZ2 = (gzip.compress(CSV, mtime=0), pa.compress(CSV, "zstd", asbytes=True), bz2.compress(CSV))


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINSHED_HOME", str(tmp_path / "home"))


@pytest.fixture
def download():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body, headers = self.server.answer
            self.send_response(200)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

    def download(name, body, headers):
        server.answer = body, headers
        fetch([url := f"http://127.0.0.1:{server.server_port}/{name}?day=1"], {})
        return {file.name: file.read_bytes() for file in expand(url)}

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield download
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "encoding", "body", "file"),
    [
        ("a.csv.gz", "gzip", GZIP, GZIP),
        ("A.CSV.GZ", "x-gzip", GZIP, GZIP),
        ("a.csv.gz", "gzip", gzip.compress(GZIP), GZIP),
        ("a.csv.gz", "gzip, gzip", gzip.compress(GZIP), GZIP),
        ("a.csv.gz", "identity", GZIP, GZIP),
        ("a.csv", "gzip", GZIP, CSV),
        ("a.csv", "gzip", GZIP + GZIP, CSV + CSV),
        ("a.csv", "deflate", zlib.compress(CSV), CSV),
        ("a.csv.zst", "zstd", ZSTD, ZSTD),
        ("a.csv.zst", "gzip", gzip.compress(ZSTD), ZSTD),
        ("a.csv.bz2", "gzip", gzip.compress(BZ2), BZ2),
        ("a.xlsx", "gzip", gzip.compress(b"PK\3\4"), b"PK\3\4"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_download_is_what_its_name_says_in_any_encoding(download, name, encoding, body, file):
    assert download(name, body, {"Content-Encoding": encoding}) == {name: file}


def test_a_broken_download_is_named_and_leaves_the_last_copy(download, tmp_path):
    download("a.csv", CSV, {})
    for body in (CSV, GZIP[:-12]):
        with pytest.raises(InputError, match=r"a\.csv.*sent as gzip, but is not"):
            download("a.csv", body, {"Content-Encoding": "gzip"})
    with pytest.raises(Outage):
        download("a.csv", CSV[:100], {"Content-Length": len(CSV)})
    assert [file.read_bytes() for file in tmp_path.rglob("*a.csv")] == [CSV]


@pytest.mark.slow
def test_a_prefix_is_copied_as_the_folder_that_it_is(tmp_path):
    with minio(tmp_path) as variables:
        client = boto3.client(
            "s3", **{name.lower().replace("aws_endpoint", "endpoint"): value for name, value in variables.items()}
        )
        client.create_bucket(Bucket="shed")
        files = {
            "region=a%2Fb/day=1/0.csv.zst": ZSTD,
            "region=c/day=1/0.csv.gz": GZIP,
            "region=c/day=2/0.csv": CSV,
            "_delta_log/0.json": b"{}",
            "_temporary/0/0.csv.bz2": BZ2,
        }
        for key, body in {**files, "region=c_$folder$": b""}.items():
            sent = {"Body": GZIP, "ContentEncoding": "gzip"} if key.startswith("region=c/") else {"Body": body}
            client.put_object(Bucket="shed", Key=f"sales/{key}", **sent)
        fetch(["s3://shed/sales/"], variables)
        folder = Path(local_pattern("s3://shed/sales/"))
        assert {str(own.relative_to(folder)): own.read_bytes() for own in folder.rglob("*") if own.is_file()} == files
        client.delete_object(Bucket="shed", Key="sales/_delta_log/0.json")
        fetch(["s3://shed/sales/"], variables)
        assert sorted(own.name for own in folder.iterdir()) == ["_temporary", "region=a%2Fb", "region=c"]
