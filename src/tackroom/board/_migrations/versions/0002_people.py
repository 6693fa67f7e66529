"""People's reviews, comments on lines, answers with several choices, and a run's members."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for table, name in (("tasks", "needs_person"), ("reviews", "by_person")):
        op.add_column(f"tackroom_{table}", sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false()))
    for table, name in (("reviews", "comments"), ("requests", "choices"), ("runs", "members")):
        op.add_column(f"tackroom_{table}", sa.Column(name, sa.Text(), nullable=False, server_default="[]"))
    is_stuck = sa.text("problem IS NOT NULL")
    op.create_index("tackroom_tasks_stuck", "tackroom_tasks", ["id"], sqlite_where=is_stuck, postgresql_where=is_stuck)
    op.create_index("tackroom_tasks_owner", "tackroom_tasks", ["owner"])
