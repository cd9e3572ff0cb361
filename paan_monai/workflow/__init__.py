"""What the bundle's configs name: transforms, data sets, inferers, metrics and handlers."""
