"""A run as a tf.data pipeline."""
