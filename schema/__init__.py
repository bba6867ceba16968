"""The GraphQL API, as Strawberry types that delegate to `resolvers`."""
