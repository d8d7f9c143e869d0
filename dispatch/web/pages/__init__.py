"""The routes that answer with a page, and what they work out for their templates."""
