"""All that differs between tables, events and text."""
