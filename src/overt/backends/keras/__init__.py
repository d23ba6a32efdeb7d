"""JAX and TensorFlow, through Keras 3 and KerasHub."""
