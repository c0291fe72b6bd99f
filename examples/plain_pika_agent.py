"""A lamp that joins a Parlons system with pika alone. Admit it first: `parlons admit lamp`."""

import json
import os
import time
import uuid

import pika

NAME, SYSTEM = "lamp", os.environ.get("PARLONS_SYSTEM", "parlons")
state = {"lit": False}


def answer(message):
    """The performative and the content of the reply."""
    said, content = message["performative"], message.get("content") or {}
    if said == "what-order":
        return "assert-order", {"orders": [] if state["lit"] else [{"action": "light"}]}
    if said == "query" and content.get("name") in state:
        return "inform", {"name": content["name"], "value": state[content["name"]]}
    if said == "query":
        return "unknown", {"reason": "it has no such variable"}
    if said != "request" or content.get("action") != "light":
        return "not-understood", {"reason": "it only knows what-order, query and the action light"}
    if state["lit"]:
        failed = [{"text": "not lit", "variables": ["lit"]}]
        return "impossible", {"reason": "light requires not lit", "conditions": failed}
    state["lit"] = True
    return ("agree", None) if message.get("protocol") == "delegate" else ("inform", {"result": "lit"})


def publish(receiver, **body):
    body = json.dumps({"version": 1, **body})
    channel.basic_publish(f"{SYSTEM}.mail", f"{NAME}.{receiver}", body, pika.BasicProperties(delivery_mode=2))


def on_body(channel, method, _properties, body):
    for message in json.loads(body)["messages"]:
        if message.get("reply_by", 0) > time.time():  # a question that has not expired
            performative, content = answer(message)
            reply = {"id": uuid.uuid4().hex, "performative": performative, "content": content, "sender": NAME}
            reply |= {"receiver": message["sender"], "in_reply_to": message["id"]}
            reply |= {key: message.get(key) for key in ("protocol", "conversation_id")}
            publish(message["sender"], messages=[reply])
    channel.basic_ack(method.delivery_tag)


def renew_lease():
    description = {"doc": "A lamp.", "actions": {"light": {"requires": ["not lit"]}}, "variables": {"lit": {}}}
    publish("directory", lease={"description": description})
    connection.call_later(2, renew_lease)


connection = pika.BlockingConnection(pika.URLParameters(os.environ["PARLONS_BROKER"]))
channel = connection.channel()
channel.basic_consume(f"{SYSTEM}.agent.{NAME}", on_body, exclusive=True)
renew_lease()
channel.start_consuming()
