"""A project that is installed in editable mode, in each way that an installer does it."""

import subprocess
import sys
import sysconfig
from pathlib import Path

#: Each holds `VALUE = "old"`.
SOURCES = ["src/by_pth.py", "mapped/by_finder.py", "linked/by_link/__init__.py", "packages/lib/index.js"]
# Like setuptools', it gives up on a file that it cannot see.
FINDER = """
import importlib.util, os, sys
MAPPING = {mapping!r}
class Finder:
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        if name in MAPPING and os.path.exists(MAPPING[name] + ".py"):
            return importlib.util.spec_from_file_location(name, MAPPING[name] + ".py")
sys.meta_path.append(Finder)
"""
SHOW = "import by_pth, by_finder, by_link; print(by_pth.VALUE, by_finder.VALUE, by_link.VALUE)"
SHOW_NODE = "echo $(cd node_modules; grep -oh 'old\\|new' relative/index.js absolute/index.js npm-linked/index.js)"


def sh(script, folder, **options):
    return subprocess.check_output(["sh", "-ec", script], cwd=folder, text=True, **options).strip()


def write(file, text, mode=0o644):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    file.chmod(mode)


def commit_project(repo):
    for path in SOURCES:
        write(repo / path, 'VALUE = "old"\n' + "module.exports = VALUE\n" * path.endswith(".js"))
    write(repo / ".gitignore", ".venv\nnode_modules/\n__pycache__/\n.env\ndata/\nlib/*.txt\n")
    sh("git init -q -b main; git add .; git -c user.name=U -c user.email=u@example.com commit -qm Project", repo)


def install_python(project, environment):
    """With the script `show`, which prints the three values."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": environment}))
    write(site / "_project.pth", f"{project}/src\n")
    write(site / "__editable__.project.pth", "import __editable___project_finder\n")
    write(site / "__editable___project_finder.py", FINDER.format(mapping={"by_finder": f"{project}/mapped/by_finder"}))
    (site / "by_link").symlink_to(project / "linked/by_link")
    write(site / "dependency/__init__.py", "")
    write(environment / "bin/show", f"#!{environment}/bin/python\nimport dependency; {SHOW}\n", 0o755)


def install_node(project):
    (modules := project / "node_modules").mkdir()
    (modules / "relative").symlink_to("../packages/lib")
    (modules / "absolute").symlink_to(project / "packages/lib")
    (project.parent / "global").symlink_to(project / "packages/lib")
    (modules / "npm-linked").symlink_to("../../global")
    write(modules / "dependency/index.js", "")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and not path.is_symlink()}
