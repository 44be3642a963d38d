"""The requests that the API refuses. Each check raises `Refusal`, naming the place in the request."""
