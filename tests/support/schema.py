"""The committed schema.graphql, as text and as a schema object."""

from pathlib import Path

import graphql

TEXT = (Path(__file__).parents[2] / "schema.graphql").read_text("utf-8")
SCHEMA = graphql.build_schema(TEXT)
