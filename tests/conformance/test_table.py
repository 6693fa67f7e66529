import runpy
from pathlib import Path


def test_the_docs_show_the_current_capabilities():
    generator = runpy.run_path(str(Path(__file__).parents[2] / "scripts/capability_table.py"))
    assert generator["PAGE"].read_text() == generator["current_page"](), "Run: python scripts/capability_table.py"
