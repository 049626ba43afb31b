"""A shop assistant in the terminal. It remembers the conversation from one run to the next.

pip install "freshcall[anthropic]"
ANTHROPIC_API_KEY=... python examples/conversation.py
freshcall usage --name shop-assistant
"""

import sys

import anthropic

from freshcall import Caller, Gateway
from freshcall.conversation import Conversation

ORDERS = {"A1": "packed", "A2": "shipped"}

gateway = Gateway("shop-assistant", caller=Caller(tenant="shop", user="me"))


@gateway.read(ttl=30, depends_on=["order:{order_id}"])
def get_order(order_id: str) -> str:
    """The order's status."""
    return ORDERS.get(order_id, "Error: no such order")


@gateway.write(changes=["order:{order_id}"], receipt_from="get_order")
def cancel_order(order_id: str) -> str:
    """Cancel an order that has not shipped."""
    ORDERS[order_id] = "cancelled"
    return "cancelled"


def main() -> None:
    client = anthropic.Anthropic()
    chat = Conversation(
        gateway, "terminal", provider="anthropic", model="claude-sonnet-4-6", rules="You help with orders."
    )
    print("Ask about order A1 or A2.")
    for line in filter(str.strip, sys.stdin):
        chat.say(line)
        while request := chat.next_request():
            with client.messages.stream(**request) as stream:
                for text in stream.text_stream:
                    if request.purpose == "answer":
                        print(text, end="", flush=True)
                chat.record(stream.get_final_message())
        print()


if __name__ == "__main__":
    main()
