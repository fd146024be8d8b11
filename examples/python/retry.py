"""A worker whose job fails twice. The broker holds it back before each retry. Needs `pip install 'pika<2'`."""

import os

import pika

url = os.environ.get("AMQP_URL", "amqp://guest:guest@localhost:5672/%2F")
with pika.BlockingConnection(pika.URLParameters(url)) as connection:
    channel = connection.channel()
    channel.queue_declare("jobs", durable=True, arguments={"x-delayed-retry-type": "all", "x-delayed-retry-min": 100})

    channel.confirm_delivery()  # From here on, basic_publish returns once the message is on disk.
    channel.basic_publish("", "jobs", b"resize cat.jpg", pika.BasicProperties(delivery_mode=2), mandatory=True)

    for method, properties, body in channel.consume("jobs"):
        assert method.delivery_tag is not None
        failures = (properties.headers or {}).get("x-delivery-count", 0)
        if failures < 2:
            print(f"failed: {body.decode()}")
            channel.basic_reject(method.delivery_tag, requeue=True)
        else:
            print(f"done: {body.decode()}")
            channel.basic_ack(method.delivery_tag)
            break
