"""Settings, authentication, the ASGI application and the command line."""
