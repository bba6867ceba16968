"""A list-based reference model of the rules in docs/prompt.md, independent of the server's code."""

from dataclasses import dataclass, field

from .messages import OPENING, make_placeholder_result

WINDOW_LENGTHS = {"SHORT": 10, "MEDIUM": 25, "LONG": 50}


@dataclass(eq=False)
class StoredMessage:
    id: str
    body: dict
    is_summary: bool = False
    pinned: bool = False
    folded_by: str | None = None
    # The tool call and its results, in a list that they share. For other messages, only itself.
    exchange: list = field(default_factory=list, repr=False)

    def __post_init__(self):
        self.exchange.append(self)

    @property
    def role(self):
        return "summary" if self.is_summary else self.body["role"]

    @property
    def in_dialogue(self):
        return self.role in ("user", "assistant", "tool")

    @property
    def open_calls(self):
        answered = [message.body["tool_call_id"] for message in self.exchange[1:]]
        calls = self.exchange[0].body.get("tool_calls", ())
        return [call["id"] for call in calls if call["id"] not in answered]


class ConversationModel:
    def __init__(self):
        self.messages = []

    @property
    def unfolded(self):
        return [message for message in self.messages if not message.folded_by]

    @property
    def pin_count(self):
        return len({message.exchange[0] for message in self.messages if message.pinned})

    @property
    def open_calls(self):
        return sorted({id for message in self.messages for id in message.open_calls})

    def append(self, id, body):
        if body["role"] != "tool":
            self.messages.append(StoredMessage(id, body))
            return
        calls = [m for m in self.messages if m.role == "assistant"]
        call = [m for m in calls if body["tool_call_id"] in m.open_calls][-1]
        self.messages.append(StoredMessage(id, body, pinned=call.pinned, exchange=call.exchange))

    def select_sources(self, keep_recent):
        recent = [m for m in self.unfolded if not m.is_summary][::-1][:keep_recent]
        recent += [m for m in self._dialogue[-1:] if m.open_calls]
        kept = {member for message in recent for member in message.exchange}
        return [m for m in self.unfolded if not (m in kept or m.pinned or m.role == "system")]

    def fold(self, compaction, sources, summary):
        for message in sources:
            message.folded_by = compaction
        self.messages.insert(self.messages.index(sources[-1]) + 1, summary)

    def unfold(self, compaction, summary):
        self.messages.remove(summary)
        for message in self.messages:
            if message.folded_by == compaction:
                message.folded_by = None

    def set_active_branch(self, active_branch):
        """Replace the messages with `active_branch`. Each summary stays after its last source."""
        summaries = [m for m in self.messages if m.is_summary]
        previous, self.messages = self.messages, list(active_branch)
        for summary in summaries:
            self.messages.insert(
                self.messages.index(previous[previous.index(summary) - 1]) + 1, summary
            )
        for message in self.messages:
            message.exchange[:] = []
        for message in self.messages:
            message.exchange.append(message)
            message.pinned = message.exchange[0].pinned

    @property
    def active_branch(self):
        return [message for message in self.messages if not message.is_summary]

    def select_window(self, size, mode):
        unfolded, start = self.unfolded, 0
        if length := WINDOW_LENGTHS.get(size):
            start = max(0, len(unfolded) - length)
            if mode == "STEPPED":
                start -= start % length
        return unfolded[start:]

    @property
    def _dialogue(self):
        return [message for message in self.messages if message.in_dialogue]

    def find_turn_start(self, message):
        """Return a list of the user message that started the turn of `message`, if any."""
        earlier = self.messages[: self.messages.index(message) + 1]
        return [m for m in earlier if m.role == "user"][-1:]

    def select_required(self, window):
        """Return the messages that are sent regardless of the budget."""
        selected = [m for m in self.messages if m.pinned]
        selected += [m for m in self.unfolded if not m.in_dialogue]
        selected += [m for m in window if m.in_dialogue][-1:]
        for last in self._dialogue[-1:]:
            answered = last.role == "assistant" and "tool_calls" not in last.body
            selected += [
                task for task in self.find_turn_start(last) if not (task.folded_by and answered)
            ]
        return self._sort_for_prompt(selected)

    def select_candidates(self, window):
        """Return the messages that are sent if the budget allows."""
        dialogue = [message for message in window if message.in_dialogue]
        starts = dialogue[:1] + [m.exchange[0] for m in dialogue if m.exchange[0] not in window]
        tasks = [
            task for start in starts for task in self.find_turn_start(start) if not task.folded_by
        ]
        return self._sort_for_prompt(window + tasks + self.select_required(window))

    def _sort_for_prompt(self, selected):
        heads = {message.exchange[0] for message in selected}
        order = []
        for message in self.messages:
            if not message.is_summary:
                order.append(message)
            elif message in heads:
                # A summary precedes its last source message, if that is also sent.
                order.insert(-1, message)
        return [member for head in order if head in heads for member in head.exchange]


def build_prompt(messages):
    prompt = []
    for message in messages:
        if message.is_summary:
            quoted = (
                f'<summary of="the earlier conversation">\n{message.body["content"]}\n</summary>'
            )
            prompt.append({"role": "user", "content": quoted})
        else:
            prompt.append(message.body)
        if message is message.exchange[-1]:
            prompt += map(make_placeholder_result, message.open_calls)
    instructions = [message for message in prompt if message["role"] == "system"]
    dialogue = [message for message in prompt if message["role"] != "system"]
    return instructions + [OPENING] * (bool(dialogue) and dialogue[0]["role"] != "user") + dialogue
