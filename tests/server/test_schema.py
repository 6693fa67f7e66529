import subprocess
import sys
from pathlib import Path

import pytest

from tackroom.testing import Say

pytestmark = pytest.mark.slow


def test_seeded_schemathesis_finds_no_500(serve, tmp_path):
    server = serve("--pool", "0", "--max-sessions", "4")
    server.fake.play(lambda request: [Say("{}")])
    server.post("/api/board/tasks", title="Something to find")
    (tmp_path / "schemathesis.toml").write_text(
        f'[parameters]\n"query.follow" = false\n[[operations]]\ninclude-path-regex = "^/api/sessions/"\n'
        f'exclude-method = "DELETE"\nparameters = {{ id = "{server.post("/api/sessions")["id"]}" }}\n'
    )
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
    command += ["-H", f"Authorization: Bearer {server.token}", "--checks", "not_a_server_error", "--seed", "1"]
    command += ["--phases", "coverage,fuzzing", "--max-examples", "12", "--request-timeout", "60"]
    # 502 to 504 are an agent's failures, such as not being installed, and are reported as designed.
    with open(tmp_path / "schemathesis.toml", "a") as config:
        config.write('[checks.not_a_server_error]\nexpected-statuses = ["2xx", "3xx", "4xx", 502, 503, 504]\n')
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout[-6000:] + ended.stderr + server.stderr[-6000:]
    assert "generated" in ended.stdout
