"""TFRecord and ArrayRecord files of `tf.Example`s."""
