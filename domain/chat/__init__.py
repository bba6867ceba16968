"""The rules of the chat endpoint, whose clients send their whole history with every request."""
