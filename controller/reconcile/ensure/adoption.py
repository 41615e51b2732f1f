"""A thing that this owner did not make is adopted unasked only if no harm comes to it."""

from controller.actions.protocol import Change, Present
from controller.api.receipt import Creation
from controller.reconcile.ensure.look import Look
from controller.reconcile.reports import Report, listed

_ADOPT = "--done (adopt it)"


def strangers(look: Look, present: Present) -> list[str]:
    """The members that are there, and that no step of this owner has had."""
    thing = look.keeper.thing
    unknown = set(look.members).difference(
        present.missing, thing.members if thing.target == look.target else ()
    )
    for record in look.visit.journal if unknown else ():
        theirs = record.thing
        is_at_same_place = theirs and theirs.target == look.target and theirs.id == thing.id
        if theirs and is_at_same_place and theirs.is_named_by(thing.identity, thing.aliases):
            unknown.difference_update(theirs.members)
    return sorted(unknown)


def inherit(look: Look) -> None:
    """A step under a new name or item key is bound by what is known of its thing."""
    keeper, thing = look.keeper, look.keeper.thing
    for old in () if thing.members else look.trail.vanished.values():
        theirs = old.thing
        is_at_same_place = theirs and theirs.target == look.target and theirs.id == thing.id
        if not (theirs and is_at_same_place and theirs.is_named_by(thing.identity, thing.aliases)):
            continue
        if set(theirs.members) == set(look.members):
            keeper.record = keeper.record.but(creation=old.creation)
            keeper.note(is_untouched=theirs.is_untouched)


def is_consented(look: Look) -> bool:
    return look.keeper.ensure.on_existing == "Adopt" or look.keeper.verdict == "done"


def hindrance(look: Look, present: Present, found: list[str], creation: Creation) -> Report | None:
    if not found or is_consented(look):
        return None
    if look.keeper.ensure.on_existing == "Stall":
        which = listed([member for member in found if member]) or "it"
        return look.asking(f"{which} is already there, and onExisting is Stall. Remove it, or", _ADOPT)
    if creation.secrets:
        return look.asking(
            f"it is already there, and only a create would send it {listed(sorted(creation.secrets))}, so "
            "it may have another secret. Name another thing, set onExisting: Adopt, or",
            _ADOPT,
        )
    needs_update = present.diff or present.missing or look.stamp
    return harm_of(look, look.keeper.resource.update(look.spec, present)) if needs_update else None


def harm_of(look: Look, update: Change | None) -> Report | None:
    if update is None or is_consented(look):
        return None
    whose = f"it was not made by this {look.visit.owner.kind}, so nothing was sent"
    if update.overwrites_secret:
        return look.asking(
            f"{whose}: the update would overwrite a secret value, which may lock out whoever uses it. "
            "Name another thing, set onExisting: Adopt, or",
            _ADOPT,
        )
    if update.drops:
        return look.asking(
            f"{whose}: the PUT would drop {listed(update.drops)}. Set update.merge to true to keep what is "
            "not declared or to false to drop it, or",
            _ADOPT,
        )
    return None
