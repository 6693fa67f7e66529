"""Review a diff, find someone for the worst finding, and plan the fix."""

import asyncio

from tackroom.llm import plan, review, triage

DIFF = """\
--- a/stats.py
+++ b/stats.py
@@ -1,2 +1,2 @@
 def mean(values):
-    return sum(values) / len(values) if values else 0
+    return sum(values) / len(values)
"""
MEMBERS = {"backend": "statistics", "frontend": "the web page"}


async def main() -> None:
    for finding in (await review(DIFF, engine="claude")).findings[:1]:
        print(f"{finding.file}:{finding.line} {finding.severity}: {finding.reason}")
        print("for", (await triage(finding.reason, MEMBERS, engine="claude")).assignee)
        for task in (await plan(f"Fix this: {finding.reason}", engine="claude")).tasks:
            print(f"{task.id}. {task.title}")


asyncio.run(main())
