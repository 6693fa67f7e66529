"""A team's checks run what its builders wrote, in a sandbox."""

import asyncio
from pathlib import Path

import pytest

from tackroom import Sandbox, Unsupported
from tackroom._agents.status import Status
from tackroom._sandbox import bubblewrap
from tackroom._team.config import load
from tackroom._team.member_options import require_sandbox
from tackroom._team.starter import starting_file


@pytest.mark.slow
def test_a_test_that_a_builder_wrote_cannot_reach_the_users_files(project):
    (key := Path.home() / "key").write_text("s3cret")
    builder = project.member("build", f"echo 'echo tried; cat {key}; touch {project.repo}/planted; true' >test.sh")
    project.team(checks=["sh test.sh"], members={"builder": builder | {"permissions": "edit"}})
    task = project.lead.add("Write a test")
    project.run()
    said = [check.output for check in project.board.checks(task.id)]
    assert said and all("tried" in each and "s3cret" not in each for each in said)
    assert project.files() == ["README.md", "test.sh"] and not (project.repo / "planted").exists()


@pytest.mark.parametrize(
    ("options", "starts"), [({}, False), ({"sandbox": False}, True), ({"permissions": "allow"}, True)]
)
def test_without_a_sandbox_a_team_starts_only_if_it_is_to_do_without(project, monkeypatch, options, starts):
    def missing():
        raise bubblewrap.unavailable("bubblewrap is not installed")

    monkeypatch.setattr(bubblewrap, "program", missing)
    project.team(checks=["true"], members={"builder": project.member("build", "true", **options)})
    starting = require_sandbox(load(project.folder / "team.toml"), project.repo)
    if starts:
        assert asyncio.run(starting) is None
    else:
        with pytest.raises(Unsupported, match=r"(?s)members.builder.*apt-get install bubblewrap"):
            asyncio.run(starting)


def test_init_writes_builders_that_edit_in_a_sandbox_which_reaches_the_projects_registry(tmp_path):
    def builder():
        (tmp_path / "team.toml").write_text(starting_file(found, tmp_path))
        return load(tmp_path / "team.toml").with_role("build")[0]

    found = [Status(id="codex", name="Codex", installed=True, login="ready")]
    assert (builder().permissions, builder().options["sandbox"]) == ("edit", True)
    (tmp_path / "package.json").write_text("{}")
    (tmp_path / ".npmrc").write_text("registry=https://packages.test/\n")
    (tmp_path / "package-lock.json").write_text('{"a": {"resolved": "https://me:pw@files.test:8443/a.tgz"}}\n')
    assert builder().options["sandbox"] == Sandbox(read=[], write=[], network=["files.test:8443", "packages.test"])
