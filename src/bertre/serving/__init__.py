"""The HTTP server: the application, and the batching of concurrent requests. It needs the "serve" extra."""
