"""tf.data. Nothing outside this folder imports TensorFlow."""
