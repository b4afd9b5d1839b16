"""docs/serving.md's application, behind a real preforking server on the loopback interface."""

import io
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fastsod

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def post(tmp_path):
    pytest.importorskip("gunicorn")
    (code,) = re.findall(r"```python\n(.*?)```", (DOCS / "serving.md").read_text(), re.DOTALL)
    (tmp_path / "app.py").write_text(code)

    def send(content):
        connection = HTTPConnection(*listener.getsockname(), timeout=120)
        connection.request("POST", "/", content)
        with connection.getresponse() as response:
            return response.status, response.read()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = ["--preload", "--workers=2", f"--bind=fd://{listener.fileno()}", "app:app"]
        command = [sys.executable, "-m", "gunicorn", *options]
        with subprocess.Popen(command, cwd=tmp_path, pass_fds=[listener.fileno()]) as server:
            yield send
            server.terminate()


def test_workers_give_the_librarys_cut_out_and_refuse_junk(post):
    photo = (DOCS / "example.jpg").read_bytes()
    expected = fastsod.Predictor(device="cpu", threads=1).cut_out(photo)
    with ThreadPoolExecutor(4) as pool:
        *answers, (status, message) = pool.map(post, [photo] * 6 + [b"junk"])
    assert (status, b"not a picture" in message) == (400, True)
    for status, content in answers:
        assert status == 200
        np.testing.assert_array_equal(Image.open(io.BytesIO(content)), expected)
