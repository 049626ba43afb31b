"""A loopback server that speaks for the providers: it enforces their message rules and plays a script."""

import json
import threading
import traceback
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
import openai

from tests.conversation import provider_replies as replies
from tests.conversation import provider_rules as rules

MODELS = {
    "anthropic": "claude-sonnet-4-6",
    "openai": "gpt-5.6-sol",
    "openai-responses": "gpt-5.6-sol",
    "deepseek": "deepseek-v4-flash",
}
ROUTES = {
    "/anthropic/v1/messages": (rules.check_anthropic, replies.anthropic_reply, replies.anthropic_events),
    "/openai/chat/completions": (rules.check_chat, replies.chat_reply, replies.chat_events),
    "/deepseek/chat/completions": (rules.check_deepseek, replies.deepseek_reply, replies.chat_events),
    "/openai-responses/responses": (rules.check_responses, replies.responses_reply, replies.responses_events),
}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        check, make_reply, make_events = ROUTES[self.path]
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            check(body)
        except (AssertionError, KeyError):
            return self.answer(400, json.dumps({"error": {"message": traceback.format_exc()}}))
        turn, prompt = self.server.script.popleft(), rules.rendered(body)
        earlier = rules.rendered(self.server.requests[-1]) if self.server.requests else ""
        self.server.requests.append(body)
        if turn.status != 200:
            return self.answer(turn.status, json.dumps({"error": {"message": "overloaded"}}))
        cached = len(earlier) if prompt.startswith(earlier) else 0
        reply = make_reply(turn, body, len(prompt) // 4, cached // 4)
        if not body.get("stream"):
            return self.answer(200, json.dumps(reply))
        events = (
            (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
            for event in make_events(reply)
        )
        return self.answer(200, "".join(events), "text/event-stream")

    def answer(self, status, text, content_type="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


class Provider(ThreadingHTTPServer):
    """`create` and `stream` go through the provider's real SDK."""

    def __init__(self, name):
        super().__init__(("127.0.0.1", 0), Handler)
        self.name, self.model = name, MODELS[name]
        self.script, self.requests = deque(), []
        self.client = self.new_client()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def new_client(self, is_async=False, event_hooks=None):
        sdk, name = (anthropic, "Anthropic") if self.name == "anthropic" else (openai, "OpenAI")
        kind = "Async" if is_async else ""
        # Plain HTTP on loopback: no proxy from the environment, and no certificates to load.
        http = getattr(sdk, f"Default{kind}HttpxClient")(
            event_hooks=event_hooks, trust_env=False, verify=False
        )
        url = f"http://127.0.0.1:{self.server_port}/{self.name}"
        return getattr(sdk, kind + name)(base_url=url, api_key="test-key", max_retries=0, http_client=http)

    def api(self, client):
        if self.name == "anthropic":
            return client.messages
        return client.responses if self.name == "openai-responses" else client.chat.completions

    def will(self, *turns):
        self.script.extend(replies.Turn(turn) if isinstance(turn, str) else turn for turn in turns)

    def create(self, **request):
        return self.api(self.client).create(**request)

    def stream(self, **request):
        final = {"anthropic": "message", "openai-responses": "response"}.get(self.name, "completion")
        if final == "completion":
            request["stream_options"] = {"include_usage": True}
        with self.api(self.client).stream(**request) as stream:
            return getattr(stream, f"get_final_{final}")()

    def prompts(self):
        return [rules.rendered(body) for body in self.requests]

    def close(self):
        self.client.close()
        self.shutdown()
        self.server_close()
