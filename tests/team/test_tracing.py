import json
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

#: What `opentelemetry-instrument` does before the command starts.
TRACED = """
import sys
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
from tackroom._cli import main

provider, file = TracerProvider(), open(sys.argv.pop(1), "w")
exporter = export.ConsoleSpanExporter(out=file, formatter=lambda span: span.to_json(None) + "\\n")
provider.add_span_processor(export.BatchSpanProcessor(exporter))
trace.set_tracer_provider(provider)
main()
"""


def test_a_task_is_one_trace(project):
    project.lead.add("Grow a plum")
    project.team(checks=["test -e plum"], members={"builder": project.member("build", "touch plum")})
    file = project.folder / "spans.jsonl"
    arguments = ["team", "run", project.folder / "team.toml", "--board", project.location]
    subprocess.run([sys.executable, "-c", TRACED, file, *arguments], cwd=project.repo, stdin=-3, check=True)

    spans = {span["context"]["span_id"]: span for span in map(json.loads, file.read_text().splitlines())}

    def path(span):
        return (path(spans[span["parent_id"]]) if span["parent_id"] else "") + f"/{span['name']}"

    paths = set(map(path, spans.values()))
    assert {each.split("/")[1] for each in paths} == {"invoke_workflow task"}
    assert {f"/invoke_workflow task/stage {stage}/check" for stage in ("check", "merge")} < paths
    assert any(each.startswith("/invoke_workflow task/stage build/invoke_agent") for each in paths)
    [task] = [span["attributes"] for span in spans.values() if not span["parent_id"]]
    assert (task["tackroom.task.id"], task["tackroom.task.outcome"]) == (1, "done")
    assert "plum" not in file.read_text()
