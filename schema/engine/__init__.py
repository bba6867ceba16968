"""Execution of GraphQL operations within the limits. No other package imports graphql-core."""
