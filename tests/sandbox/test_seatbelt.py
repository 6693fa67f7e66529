"""The text of the profile for macOS. No test runs it."""

import json
import re
from pathlib import Path

from tackroom._sandbox import seatbelt
from tackroom._sandbox.limits import Limits

STRING = r'"(?:[^"\\]|\\.)*"'


def test_a_folders_name_cannot_add_a_rule_and_the_denials_come_last():
    cwd = Path('/Users/u/a "b") (allow default) (c')
    limits = Limits(
        cwd=cwd, home=Path("/Users/u"), read=[cwd], write=[cwd], toolchains=[], network=[], protected=[".git"]
    )
    text = seatbelt.profile(limits, Path("/private/tmp/ours"), Path("/programs"), [31280])
    rules = re.sub(STRING, "S", text).splitlines()
    assert rules[1] == "(deny default)" and "(allow default)" not in "".join(rules)
    assert all(rule.count("(") == rule.count(")") for rule in rules)
    assert "/Users/u" not in map(json.loads, re.findall(STRING, text))

    *_, last = (line for line in text.splitlines() if "file-write*" in line)
    protected = re.compile(json.loads(re.findall(STRING, last)[0]))
    assert last.startswith("(deny") and protected.match(f"{cwd}/deep/.GIT/config")
    assert not protected.match(f"{cwd}/.gitignore")
    assert re.findall("network-outbound.*", text) == ['network-outbound (remote ip "localhost:31280"))']
