"""Which charges have to stand, and which have to be refunded, by the provider's own books.

A person repairs every block in the end. So a charge that is kept is one that no block has told of.
"""

from tests.simulation.workflows import BLIND, place_of


def failures(world):
    effects = world.provider.effects
    for label in effects["charge"]:
        is_refunded, is_undone = label in effects["refund"], _is_undone(world, label)
        if is_undone and (shipments := world.provider.shipments_since(label)):
            # The loser of a race may have been under way still, and is then undone.
            has_lost = f"{label.removesuffix('.0')} 1" in effects["notify"]
            if not is_refunded or has_lost:
                continue
            if shipments <= world.observer.given_up:
                world.count("refunds by the cancel of a run that was blocked at its shipment")
            else:
                yield "shipped", f"The charge {label} has been refunded in spite of a shipment."
        elif is_undone and not is_refunded:
            yield "kept", f"The charge {label} was to be undone, and was never refunded."
        elif is_refunded and not is_undone:
            yield "refunded", f"The charge {label} was to stand, and has been refunded."
    for label in effects["refund"]:
        if label not in effects["charge"] and not label.endswith(BLIND):
            yield "refunded", f"{label} has been refunded, and was never charged."


def _is_undone(world, label):
    """Whether its generation has ended badly, or has completed for a parent whose has."""
    id, generation, _ = place_of(label)
    run, clients = world.observer.runs[id], world.clients
    if generation != run.generation:
        return False
    if run.status != "COMPLETED":
        return True
    start = clients.start_of(id)
    return bool(start) and id not in clients.independent and _is_undone(world, start)
