"""Layout and HTML rendering of annotated documents."""
