import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs/testing.md").read_text()


@pytest.mark.real
def test_the_opening_example(real_agent, model_server, tmp_path):
    example = {}
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], example)
    example["test_nothing_is_written_unless_allowed"](real_agent, model_server, tmp_path)
