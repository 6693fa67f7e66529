import json

import pytest

from tackroom._config.files import user_file
from tackroom.testing import FakeAgent, Read, Say, Write
from tests.team.project import git

pytestmark = pytest.mark.slow


def test_the_deny_rules_of_the_config_files_bind_a_team(project):
    names = ("mine", "agents", "projects", "open")
    for name in names:
        (project.repo / name).write_text(f"The word is {name.upper()}.\n")
    git(project.repo, "add", ".")
    git(project.repo, "commit", "-m", "Add words")
    fake = FakeAgent([*map(Read, names), Write("new.txt", "new\n"), Say("Done.")])
    user_file().parent.mkdir(parents=True)
    table = f'[agents.fake]\ncommand = {json.dumps(fake.command)}\ndeny = ["read:agents"]\n'
    user_file().write_text(f'deny = ["read:mine"]\n{table}')
    (project.repo / "tackroom.toml").write_text('deny = ["read:projects"]\n')
    project.lead.add("Build it")
    project.team(members={"builder": {"role": "build", "agent": "fake", "permissions": "edit"}})
    project.run()
    assert [name for name in names if f"is {name.upper()}" in fake.requests[-1].text] == ["open"]
