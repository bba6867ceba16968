"""The compaction state machine."""

import re
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import pytest
from threadfold.core.errors import Conflict
from threadfold.core.records import Attempt, Compaction, CompactionState, CompactionStatus
from threadfold.domain.lifecycle import TRANSITIONS, Transition, change_status, check_transition

EXPECTED_TRANSITIONS = {
    ("RUNNING", "FINISH"): "READY",
    ("RUNNING", "FAIL"): "FAILED",
    ("RUNNING", "REVERT"): "READY",
    ("RUNNING", "CANCEL"): "CANCELLED",
    ("READY", "EDIT"): "READY",
    ("READY", "REGENERATE"): "RUNNING",
    ("READY", "CONFIRM"): "APPLIED",
    ("READY", "CANCEL"): "CANCELLED",
    ("FAILED", "REGENERATE"): "RUNNING",
    ("FAILED", "CANCEL"): "CANCELLED",
    ("APPLIED", "UNDO"): "UNDONE",
    ("UNDONE", "RESTORE"): "APPLIED",
}


def make_compaction(status, restore_after=None):
    state = CompactionState(1, 2, status, 3, 0, restore_after=restore_after)
    return Compaction(state, Attempt(1, 3, 2, "MEDIUM", None, "embedded", 0))


@pytest.mark.parametrize(("status", "transition"), list(product(CompactionStatus, Transition)))
def test_change_status_stores_only_allowed_transitions(status, transition):
    updates = []
    tx = SimpleNamespace(update_row=lambda _table, _key, columns: updates.append(columns))
    compaction = make_compaction(status, restore_after=0)
    if expected_status := EXPECTED_TRANSITIONS.get((status, transition.name)):
        assert change_status(tx, compaction, transition).status == expected_status
        [columns] = updates
        assert columns["status"] == expected_status
        assert (columns["ended_at"] is None) == (expected_status == "RUNNING")
    else:
        with pytest.raises(Conflict, match=f"cannot be {transition}, .* is {status}; expected"):
            change_status(tx, compaction, transition)
        assert updates == []


def test_undone_compaction_is_restored_only_if_suspended():
    with pytest.raises(Conflict, match="not suspended"):
        check_transition(make_compaction(CompactionStatus.UNDONE), Transition.RESTORE)


@pytest.mark.parametrize("name", ["edit", "confirm", "regenerate", "cancel", "undo"])
def test_documented_statuses_match_the_table(name):
    page = (Path(__file__).parents[2] / "docs/compaction.md").read_text()
    [cell] = re.findall(rf"^\| `{name}Compaction\w*` \| (.+?) \|", page, re.MULTILINE)
    assert tuple(re.findall(r"\w+", cell)) == TRANSITIONS[Transition[name.upper()]][0]
