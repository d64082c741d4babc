"""Visits in Avro or Protobuf, as Confluent's client writes and reads them.

confluent.py BROKER REGISTRY FORMAT TOPIC write FIRST END   odd ones have a later schema, with a `page`
confluent.py BROKER REGISTRY FORMAT TOPIC read              prints the committed ones as `n|amount|ms|page`
"""

import datetime as dt
import json
import sys
from decimal import Decimal

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, timestamp_pb2

broker, url, language, topic, action, *bounds = sys.argv[1:]
registry, context = SchemaRegistryClient({"url": url}), SerializationContext(topic, MessageField.VALUE)
EPOCH, MILLISECOND = dt.datetime.fromtimestamp(0, dt.UTC), dt.timedelta(milliseconds=1)


def avro_schema(has_page):
    fields = [
        {"name": "n", "type": "long" if has_page else "int"},
        {"name": "amount", "type": {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2}},
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "page", "type": "string", "default": ""},
    ]
    return json.dumps({"type": "record", "name": "Visit", "fields": fields[: 3 + has_page]})


def protobuf_class(has_page):
    """It is its file's second message, so that each payload must say so."""
    kinds, pool = descriptor_pb2.FieldDescriptorProto, descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    file = descriptor_pb2.FileDescriptorProto(
        name="visit.proto", syntax="proto3", dependency=[timestamp_pb2.DESCRIPTOR.name]
    )
    file.message_type.add(name="Other")
    fields = file.message_type.add(name="Visit").field
    fields.add(name="n", number=1, type=kinds.TYPE_INT64)
    fields.add(name="amount", number=2, type=kinds.TYPE_DOUBLE)
    fields.add(name="at", number=3, type=kinds.TYPE_MESSAGE, type_name=".google.protobuf.Timestamp")
    if has_page:
        fields.add(name="page", number=4, type=kinds.TYPE_STRING)
    return message_factory.GetMessageClass(pool.Add(file).message_types_by_name["Visit"])


def encoder(has_page):
    if language == "avro":
        serializer = AvroSerializer(registry, avro_schema(has_page))
        return lambda visit: serializer(visit, context)
    kind = protobuf_class(has_page)
    serializer = ProtobufSerializer(kind, registry)
    return lambda visit: serializer(kind(**{**visit, "amount": float(visit["amount"])}), context)


def write(first, end):
    producer, encoders = Producer({"bootstrap.servers": broker, "enable.idempotence": True}), [encoder(0), encoder(1)]
    for n in range(int(first), int(end)):
        visit = {"n": n, "amount": Decimal(n) / 100, "at": EPOCH + n * MILLISECOND}
        producer.produce(topic, encoders[n % 2]({**visit, "page": f"/é{n}"} if n % 2 else visit))
    assert producer.flush(60) == 0


def read():
    settings = {"group.id": "confluent", "enable.auto.commit": False, "enable.partition.eof": True}
    consumer = Consumer({"bootstrap.servers": broker, "isolation.level": "read_committed", **settings})
    consumer.assign([TopicPartition(topic, 0, 0)])
    decode = AvroDeserializer(registry) if language == "avro" else ProtobufDeserializer(protobuf_class(True))
    while not (message := consumer.poll(60)).error():
        it = decode(message.value(), context)
        if language == "protobuf":
            it = {"n": it.n, "amount": it.amount, "at": it.at.ToDatetime(dt.UTC), "page": it.page}
        print(it["n"], f"{it['amount']:.2f}", (it["at"] - EPOCH) // MILLISECOND, it["page"], sep="|")
    consumer.close()


{"write": write, "read": read}[action](*bounds)
