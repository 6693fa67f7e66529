"""`team.toml`."""

import tomllib
from types import SimpleNamespace

import pytest

from tackroom import InvalidInput, Unsupported
from tackroom._team.config import load
from tackroom._team.member_options import check_members
from tackroom._team.starter import starting_file

BUILDER = '[members.builder]\nrole = "build"\n'


def test_a_file_as_windows_saves_it(tmp_path):
    text = 'Checks = "pytest -q"\n[members.builder]\nrole = "Build"\ncount = 2\nagent = ["claude", {id = "codex"}]\n'
    (tmp_path / "team.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    team = load(tmp_path / "team.toml")
    assert team.checks == ["pytest -q"]
    assert [(member.name, member.agent_names, member.permissions) for member in team.with_role("build")] == [
        ("builder", "claude, codex", "ask"),
        ("builder-2", "claude, codex", "ask"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "nobody to build"),
        ("checks = [", "not TOML"),
        ("round = 2\n" + BUILDER, "line 1, `round`: .*'rounds'"),
        ('remote = "--exec=x"\n' + BUILDER, "line 1, `remote`"),
        (BUILDER + 'checks = ["make"]', "line 3, .*top of the file"),
        ('copy = ["../.env"]\n' + BUILDER, "line 1, `copy`: .*not a path inside"),
        (BUILDER + "count = 0", "line 3, .*from 1 to 100"),
        (BUILDER + 'count = 2\n[members.builder-2]\nrole = "review"', "'builder-2' is taken"),
        ('[members.builder]\nrole = "builder"', "Did you mean 'build'"),
        ("[members.builder]", "needs a role"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    (tmp_path / "team.toml").write_text(text)
    with pytest.raises(InvalidInput, match=message):
        load(tmp_path / "team.toml")


def test_a_budget_that_a_member_cannot_be_held_to_is_refused(tmp_path):
    (tmp_path / "team.toml").write_text("cost_budget_usd = 5\n" + BUILDER + 'agent = "codex"')
    with pytest.raises(Unsupported, match=r"members\.builder.*cost_budget_usd"):
        check_members(load(tmp_path / "team.toml"), tmp_path)


def test_a_starting_file_uses_what_is_installed_and_installs_what_is_not(tmp_path):
    (tmp_path / "package.json").touch()
    (tmp_path / "package-lock.json").touch()
    found = [SimpleNamespace(id="claude", installed=True, login="ready")]

    def commands():
        file = tomllib.loads(starting_file(found, tmp_path))
        return file.get("setup"), file["checks"]

    assert commands() == (["npm ci"], ["npm test"])
    (tmp_path / "node_modules").mkdir()
    assert commands() == (None, ["npm test"])
    (tmp_path / ".venv/bin").mkdir(parents=True)
    for name in ("pyproject.toml", ".venv/pyvenv.cfg", ".venv/bin/pytest"):
        (tmp_path / name).touch()
    assert commands() == (None, [".venv/bin/pytest -q"])
