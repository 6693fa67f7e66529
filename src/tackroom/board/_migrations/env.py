"""Alembic's entry point. The caller supplies a connection, inside the transaction that locks the board."""

from alembic import context

from tackroom.board._schema import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE, render_as_batch=True)
context.run_migrations()
