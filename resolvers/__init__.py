"""The resolvers, with one function for each API operation."""
