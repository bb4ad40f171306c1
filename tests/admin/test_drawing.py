"""The layout of a machine's diagram."""

from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from skipper_celery.admin.drawing import draw
from skipper_engine.machine.diagrams import Diagram, Edge, Move
from tests.admin.reviews import Advance, Review, review_machine

STATES = st.sampled_from(["A", "B", "A_LONGER_NAME", "D", "状態", "F", "G"])
MOVES = st.builds(Move, st.none() | STATES, STATES, st.sampled_from(["Go", "SomethingHappened"]))


def overlap(a, b):
    across, down = (
        (a.width + b.width) / 2 - abs(a.x - b.x),
        (a.height + b.height) / 2 - abs(a.y - b.y),
    )
    return min(across, down) > 0.01


@given(st.lists(MOVES, max_size=20), STATES)
def test_in_any_graph_no_state_or_label_covers_another(moves, current):
    drawing = draw(Diagram([], []).travelled(moves, current))

    labels = [arrow.label for arrow in drawing.arrows if arrow.lines]
    boxes = [*(state.box for state in drawing.states), *labels]
    assert not any(overlap(*pair) for pair in combinations(boxes, 2))
    for box in boxes:
        assert box.width / 2 <= box.x <= drawing.width - box.width / 2
        assert box.height / 2 <= box.y <= drawing.height - box.height / 2
    assert [state.name for state in drawing.states if state.is_current] == [current]
    assert len(drawing.arrows) == len({move[:2] for move in moves})


def test_a_runs_moves_are_counted_on_the_definitions_edges():
    go, back, odd = Move("A", "B", "Go"), Move("B", "A", "Back"), Move("B", "B", "Odd")
    whole = Diagram(["A", "B"], [Edge(go, "Go (guarded)"), Edge(back, "Back")])

    arrows = draw(whole.travelled([go, go, odd], "B")).arrows

    assert [arrow.lines for arrow in arrows] == [
        [("Go (guarded) \N{MULTIPLICATION SIGN}2", True)],
        [("Back", False)],
        [("Odd", True)],
    ]


def test_a_huge_machine_is_not_drawn():
    assert draw(Diagram([f"S{number}" for number in range(41)], [])) is None


def test_long_names_stay_apart_and_a_machines_own_handler_is_drawn_once(h, site):
    run = review_machine().handle("r").start(None)
    run.send(Advance(10))
    h.drain()
    drawing = draw(run.chronicle().diagram())

    titles = {"".join(state.title) for state in drawing.states}
    assert titles == {*Review.__members__, "any state"}
    labels = [" ".join(text for text, _ in arrow.lines) for arrow in drawing.arrows]
    assert sum("Withdraw" in label for label in labels) == 1
    assert any(label.endswith("(guarded)") for label in labels)
    assert all(arrow.is_inferred != arrow.is_taken for arrow in drawing.arrows)
    assert "Dashed arrows are inferred" in site.run("r").text
