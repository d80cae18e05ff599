"""The host half: read, check, decode and send to the devices.

`steps.py` decides which positions form a batch, and in which form it is sent. `tasks.py` splits its
loading into tasks, which `prefetch.py` runs on threads. In a task, `loader.py` reads the records
and `rows.py` writes them into a `RawBatch`. `packing.py` leaves out what is empty, and
`placement.py` sends each device its rows.

- A host's rows come from the sharding's index map, so devices on a model axis share rows.
- The thread that completes a batch starts its transfer. The program is launched from the caller's
  thread, because hosts must launch programs in the same order.
- The iterator owns the position. On an error or a restore it drops Grain's iterator and makes a new
  one, since Grain's own would pass over the failed element.
- The cache and the workers sit inside a task, so they change no batch and hold no position.
- The partners of mosaic and the like are further rows of the same batch, so threads, reading ahead
  and sharding treat them like any other row.
- JPEGs are decoded with libjpeg-turbo's fast DCT and smooth upsampling, which gives TensorFlow's
  pixels bit for bit. `accurate_jpeg` picks the accurate DCT.
"""
