"""Every operation that builds a prompt with a large recall does so in a child process."""

import psutil
from support.api import wait_until
from support.chat_client import Chat, create_openai_client
from support.messages import make_chat, make_user
from support.replies import send_message, wait_for_reply

FACT = "The locker code is 4471."
QUESTION = make_user("What was the locker code?")


def test_replies_and_compactions_use_a_child_process(model_api, model, server_with_model):
    api, history = model_api, [make_user(FACT), *make_chat(39, 1, words=10)]
    with create_openai_client(api) as client:
        chat = Chat(client, "large")
        chat.send_history([*history, make_user("Hello.")])
    id = chat.conversation
    api.update(id, recallTokens=4000, windowSize="SHORT")
    server = psutil.Process(server_with_model.process.pid)

    def count_written_bytes():
        return sum(child.io_counters().write_chars for child in server.children())

    def measure_child_output(action):
        previous_bytes = count_written_bytes()
        action()
        return count_written_bytes() - previous_bytes

    # The first large recall runs in a thread, while the child process starts.
    wait_until(lambda: measure_child_output(lambda: api.get_context(id, "tokens")) > 2000)
    with create_openai_client(api) as client:
        chat = Chat(client, "large")
        for action in (
            lambda: wait_for_reply(api, send_message(api, id, QUESTION["content"])),
            lambda: wait_for_reply(
                api, api.run_mutation("regenerateReply", api.list_messages(id)[-1]["id"])
            ),
            lambda: chat.send_history([*history, QUESTION]),
            lambda: chat.send_history([*history, QUESTION], {"X-Task": "title"}),
        ):
            assert measure_child_output(action) > 0
    assert [FACT in str(request["messages"]) for request in model.requests[1:]] == [True] * 4

    options = {"model": "embedded", "keepRecent": 20}
    preview = api.compact(id, "id", **options)
    assert measure_child_output(lambda: api.run_mutation("confirmCompaction", preview["id"])) > 0
    api.run_mutation("undoCompaction", preview["id"])
    assert measure_child_output(lambda: api.compact(id, "id", autoConfirm=True, **options)) > 0
