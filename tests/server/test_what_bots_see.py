"""The server's bots work in a private copy, under the deny rules that the server was started with."""

import pytest

from tackroom.testing import Read
from tests.llm.scripts import DIFF, answer, commit, write


@pytest.mark.real
def test_a_review_reads_its_revision_and_nothing_that_is_denied(serve, real_agent, model_server):
    url, key = model_server.endpoint.url, model_server.endpoint.api_key
    env = {"TACKROOM_API_KEY": key, "OPENAI_API_KEY": key, "OPENAI_BASE_URL": f"{url}/v1"}
    flags = ["--endpoint", url, "--engine", "openai-chat:small", "--deny", "read:keys", "--pool", "0"]
    server = serve(*flags, agent=real_agent("claude"), env=env)
    commit(server.repo, {"app.py": "under review", "keys/prod": "hunter2", ".gitignore": ".env"})
    write(server.repo, {"app.py": "edited since", ".env": "hunter2"})
    diff = DIFF + DIFF.replace("app.py", "keys/prod").replace("a / 0", "hunter2")

    for engine, reads in (("claude", ["app.py", ".env", "keys/prod"]), ("openai-chat:small", [])):
        model_server.play([*map(Read, reads), answer(findings=[])])
        result = server.post("/api/bots/review", diff=diff, revision="main", engine=engine)["result"]
        told = model_server.requests[-1].text
        assert "hunter2" not in told and ("under review" in told) == bool(reads)
        assert [gap["file"] for gap in result["gaps"]] == ["keys/prod"]
    server.post("/api/bots/review", 400, diff=DIFF, revision="mian")
