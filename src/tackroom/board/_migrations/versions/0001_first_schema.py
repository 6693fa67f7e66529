"""The first schema."""

import uuid

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    board = op.create_table(
        "tackroom_board",
        sa.Column("uid", sa.Text(), nullable=False),
        sa.Column("last_event", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("uid"),
    )
    lanes = op.create_table(
        "tackroom_lanes",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "tackroom_members",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("role", sa.Text()),
        sa.Column("agent", sa.Text()),
        sa.Column("resting_until", sa.DateTime(timezone=True)),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "tackroom_runs",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("goal", sa.Text()),
        sa.Column("branch", sa.Text(), nullable=False),
        sa.Column("checkout", sa.Text()),
        sa.Column("worker", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("summary", sa.Text()),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("ended_at", sa.DateTime(timezone=True)),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "tackroom_tasks",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("title", sa.Text(), nullable=False),
        sa.Column("description", sa.Text(), nullable=False),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("lane", sa.Text(), nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("blockers", sa.Integer(), nullable=False),
        sa.Column("commit", sa.Text()),
        sa.Column("approved_by", sa.Text()),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("problem", sa.Text()),
        sa.Column("created_by", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("updated_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("tackroom_tasks_key", "tackroom_tasks", ["key"], unique=True)
    op.create_index("tackroom_tasks_order", "tackroom_tasks", ["lane", "position"])
    op.create_index("tackroom_tasks_ready", "tackroom_tasks", ["lane", "blockers", "owner", "priority", "position"])
    op.create_table(
        "tackroom_workers",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("pid", sa.Integer(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("lease_until", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "tackroom_attachments",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("task_id", sa.Integer(), nullable=False),
        sa.Column("member", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["task_id"], ["tackroom_tasks.id"]),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_tackroom_attachments_task_id", "tackroom_attachments", ["task_id"])
    op.create_table(
        "tackroom_attempts",
        sa.Column("task_id", sa.Integer(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("member", sa.Text(), nullable=False),
        sa.Column("worker", sa.Text()),
        sa.Column("job", sa.Text()),
        sa.Column("stage", sa.Text()),
        sa.Column("holds", sa.Text()),
        sa.Column("branch", sa.Text()),
        sa.Column("worktree", sa.Text()),
        sa.Column("session_id", sa.Text()),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("ended_at", sa.DateTime(timezone=True)),
        sa.Column("outcome", sa.Text()),
        sa.ForeignKeyConstraint(["task_id"], ["tackroom_tasks.id"]),
        sa.PrimaryKeyConstraint("task_id", "number"),
    )
    op.create_index("tackroom_attempts_open", "tackroom_attempts", ["ended_at"])
    op.create_table(
        "tackroom_checks",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("task_id", sa.Integer(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("commit", sa.Text(), nullable=False),
        sa.Column("merged", sa.Boolean(), nullable=False),
        sa.Column("command", sa.Text(), nullable=False),
        sa.Column("exit_code", sa.Integer()),
        sa.Column("output", sa.Text(), nullable=False),
        sa.Column("duration", sa.Float(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["task_id"], ["tackroom_tasks.id"]),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_tackroom_checks_task_id", "tackroom_checks", ["task_id"])
    op.create_table(
        "tackroom_comments",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("task_id", sa.Integer(), nullable=False),
        sa.Column("member", sa.Text(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["task_id"], ["tackroom_tasks.id"]),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_tackroom_comments_task_id", "tackroom_comments", ["task_id"])
    op.create_table(
        "tackroom_dependencies",
        sa.Column("task_id", sa.Integer(), nullable=False),
        sa.Column("after_id", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["after_id"], ["tackroom_tasks.id"]),
        sa.ForeignKeyConstraint(["task_id"], ["tackroom_tasks.id"]),
        sa.PrimaryKeyConstraint("task_id", "after_id"),
    )
    op.create_index("ix_tackroom_dependencies_after_id", "tackroom_dependencies", ["after_id"])
    op.create_table(
        "tackroom_diffs",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("task_id", sa.Integer(), nullable=False),
        sa.Column("commit", sa.Text()),
        sa.Column("diff", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["task_id"], ["tackroom_tasks.id"]),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_tackroom_diffs_task_id", "tackroom_diffs", ["task_id"])
    op.create_table(
        "tackroom_events",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("member", sa.Text()),
        sa.Column("task_id", sa.Integer()),
        sa.Column("data", sa.Text(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["task_id"], ["tackroom_tasks.id"]),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_tackroom_events_task_id", "tackroom_events", ["task_id"])
    op.create_table(
        "tackroom_labels",
        sa.Column("task_id", sa.Integer(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["task_id"], ["tackroom_tasks.id"]),
        sa.PrimaryKeyConstraint("task_id", "label"),
    )
    op.create_index("ix_tackroom_labels_label", "tackroom_labels", ["label"])
    op.create_table(
        "tackroom_messages",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("sender", sa.Text(), nullable=False),
        sa.Column("recipient", sa.Text(), nullable=False),
        sa.Column("task_id", sa.Integer()),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("read_at", sa.DateTime(timezone=True)),
        sa.ForeignKeyConstraint(["task_id"], ["tackroom_tasks.id"]),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("tackroom_messages_inbox", "tackroom_messages", ["recipient", "read_at"])
    op.create_table(
        "tackroom_requests",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("task_id", sa.Integer()),
        sa.Column("worker", sa.Text()),
        sa.Column("member", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("title", sa.Text(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("answer", sa.Text()),
        sa.Column("answered_by", sa.Text()),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["task_id"], ["tackroom_tasks.id"]),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_tackroom_requests_status", "tackroom_requests", ["status"])
    op.create_index("ix_tackroom_requests_task_id", "tackroom_requests", ["task_id"])
    op.create_table(
        "tackroom_reviews",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("task_id", sa.Integer(), nullable=False),
        sa.Column("member", sa.Text(), nullable=False),
        sa.Column("verdict", sa.Text(), nullable=False),
        sa.Column("commit", sa.Text()),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["task_id"], ["tackroom_tasks.id"]),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_tackroom_reviews_task_id", "tackroom_reviews", ["task_id"])
    op.create_table(
        "tackroom_spend",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("run_id", sa.Integer()),
        sa.Column("task_id", sa.Integer()),
        sa.Column("member", sa.Text(), nullable=False),
        sa.Column("tokens", sa.BigInteger()),
        sa.Column("cost_usd", sa.Float()),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["task_id"], ["tackroom_tasks.id"]),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_tackroom_spend_run_id", "tackroom_spend", ["run_id"])
    op.create_index("ix_tackroom_spend_task_id", "tackroom_spend", ["task_id"])
    op.create_table(
        "tackroom_transcript",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("task_id", sa.Integer()),
        sa.Column("attempt", sa.Integer()),
        sa.Column("member", sa.Text(), nullable=False),
        sa.Column("data", sa.Text(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["task_id"], ["tackroom_tasks.id"]),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_tackroom_transcript_task_id", "tackroom_transcript", ["task_id"])
    op.bulk_insert(board, [{"uid": uuid.uuid4().hex[:12], "last_event": 0}])
    columns = ("backlog", "todo", "in_progress", "review", "done", "cancelled")
    op.bulk_insert(lanes, [{"name": name, "size": 0} for name in columns])
