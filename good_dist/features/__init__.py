"""From product images, descriptions or vectors to a feature store."""
