"""A typical client of the chat endpoint: the `openai` package and a list of messages."""

import openai

from .api import TIMEOUT_SECONDS

MODEL = "openai/scripted"
TOOLS = [{"type": "function", "function": {"name": "read", "parameters": {"type": "object"}}}]


def create_openai_client(api):
    return openai.OpenAI(
        base_url=f"{api.url}/v1",
        api_key=api.key,
        max_retries=0,
        timeout=TIMEOUT_SECONDS,
        http_client=openai.DefaultHttpxClient(trust_env=False, verify=False),
    )


class Chat:
    def __init__(self, client, id=None, system=None, **parameters):
        self.client, self.parameters = client, {"model": MODEL, **parameters}
        self.headers = {"X-Conversation-Id": id} if id else {}
        self.messages = [{"role": "system", "content": system}] if system else []
        # The conversation that the last request was stored in, if any.
        self.conversation = None

    def send_history(self, messages, headers=None, **parameters):
        """Send `messages` without adding them to `self.messages`."""
        response = self.client.chat.completions.with_raw_response.create(
            messages=messages,
            extra_headers=self.headers | (headers or {}),
            **self.parameters | parameters,
        )
        self.conversation = response.headers.get("x-threadfold-conversation")
        return response.parse()

    def get_answer(self, messages, **parameters):
        answer = self.send_history(messages, **parameters)
        if isinstance(answer, openai.Stream):
            text = "".join(c.choices[0].delta.content or "" for c in answer if c.choices)
            return {"role": "assistant", "content": text}
        return answer.choices[0].message.model_dump()

    def take_turn(self, text=None, **parameters):
        """Add `text` and the answer to the history, and return the id of their conversation."""
        self.messages += [{"role": "user", "content": text}] if text else []
        self.messages.append(self.get_answer(self.messages, **parameters))
        return self.conversation
