"""Building a prompt from chat messages without a database, for unit tests."""

from threadfold.core.drafts import derive_content
from threadfold.core.prompt.assembly import (
    PromptOptions,
    assemble_prompt,
    list_required_full_bodies,
)
from threadfold.core.prompt.entries import ShortMessage
from threadfold.core.prompt.fitting import PromptFitter
from threadfold.core.prompt.window import PromptInputs
from threadfold.core.records import Conversation, Message, number_to_seq


def make_rows(messages):
    """Return `messages` as stored rows, with each tool result linked to its call."""
    rows, call_seqs = [], {}
    for number, message in enumerate(messages, 1):
        seq = number_to_seq(number)
        call_seqs |= {call["id"]: seq for call in message.get("tool_calls", ())}
        exchange = seq if "tool_calls" in message else call_seqs.get(message.get("tool_call_id"), 0)
        columns = derive_content(message)._asdict()
        rows.append(Message(1, seq, message["role"], created_at=0, exchange=exchange, **columns))
    return rows


def make_inputs(rows):
    """Return the inputs of a prompt whose window is `rows`."""
    columns = dict.fromkeys(Conversation._fields, 0) | Conversation._field_defaults
    conversation = Conversation(**columns | {"key": 1, "active_count": len(rows)})
    window = list(map(ShortMessage.from_message, rows))
    task = next((row for row in reversed(window) if row.starts_turn), None)
    return PromptInputs(conversation, (), window, latest_task=task)


def fit_prompt(rows, token_budget, inputs=None, **options):
    options = PromptOptions("FULL", token_budget, **options)
    fitter = PromptFitter(inputs or make_inputs(rows), options)
    bodies = {row.seq: row.body for row in rows}
    while True:
        selection = fitter.select_units()
        full_bodies = {seq: bodies[seq] for seq in list_required_full_bodies(selection)}
        prompt = assemble_prompt(
            fitter.inputs, options, fitter.leading_entries, selection, full_bodies
        )
        if not fitter.reserve_normalization_tokens(prompt):
            return prompt
