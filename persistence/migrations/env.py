"""The Alembic environment, which uses the connection on which `migrate` holds the lock."""

from alembic import context

context.configure(**context.config.attributes, render_as_batch=True)
context.run_migrations()
