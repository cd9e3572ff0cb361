"""What annotation tools export: a reader for each format, and the labels that are drawn from their outlines."""
