"""What must hold of every Receipt that is written, and of an owner at rest, by the targets' own account."""

from controller.api.base import moment_of, seconds
from tests.simulation.world import SETTLE, TIMEOUT

ITEMS = ["x", "y"]


def ref_of(step, item, per):
    return step + (item or "") + (f"@{per}" if per else "")


class Promises:
    """It reads what is stored as plain JSON, so that it shares no mistake with the product's models."""

    def __init__(self, world, manifest):
        self.has_expired = False
        self.has_lost_receipt = False
        self.was_ever_applied = False
        self.applied_at = None  # set while the owner exists
        self.quiet_at = {}  # by attempt: the true time after which it cannot land
        self._world = world
        self._manifest = manifest
        world.api.watchers.append(self._check_write)
        if world.store:
            world.store.watchers.append(self._check_row)

    def _check_row(self, before, after):
        self.was_ever_applied |= bool(after and after.operation)
        if after is None and before.receipt and not self.has_expired:
            self._check_expiry(before.as_kept().spec)
        elif (
            after
            and after.receipt
            and not after.is_unconfirmed
            and after.receipt != (before and before.receipt)
        ):
            self.check_receipt(after.spec())

    def _check_write(self, before, after):
        kind = (after or before)["kind"]
        if kind == self._manifest["kind"] and None in (before, after):
            self.applied_at = self._world.now if after else None
            self.was_ever_applied = True
        elif kind == "Receipt" and (after or before)["spec"].get("isPage"):
            return
        elif kind == "Receipt" and after:
            self.check_receipt(after["spec"])
        elif kind == "Receipt" and not self.has_expired:
            self._check_expiry(before["spec"])

    def _check_expiry(self, receipt):
        world, self.has_expired = self._world, True
        due = moment_of(receipt["goneAt"]) + seconds(receipt["retention"]) - world.worst_skew
        world.expect(world.now >= due, "a Receipt lasts for its retention")
        world.expect((self.applied_at or due) >= due, "an Operation applied in time keeps its Receipt")
        # Whatever is applied now is a new Operation, and no longer this schedule's.
        world.loop.call_soon(world.shut_down)

    def check_receipt(self, receipt):
        for record in receipt["records"]:
            for run in filter(None, (record.get("run"), record.get("undo"))):
                self.quiet_at.setdefault(run.get("attempt"), self._world.now + TIMEOUT + SETTLE + 1)
            if "run" in record and record["run"].get("purpose", "once") == "once":
                self._check_once(record)
        if "end" in receipt:
            self._check_steps(receipt["end"]["phase"])

    def _check_once(self, record):
        expect, effects = self._world.expect, self._world.effects
        ref = ref_of(record["step"], record.get("item"), record.get("per"))
        run, undo_state = record["run"], record.get("undo", {}).get("state")
        if run.get("protection", {}).get("guard") == "Ledger":
            expect(run["state"] != "InDoubt", f"under Ledger nothing is InDoubt: {ref}")
        if undo_state == "Done":
            expect(effects.standing(ref) == 0, f"Undone means it is undone: {ref}")
        elif run["state"] == "Done" and undo_state not in ("Started", "InDoubt"):
            expect(effects.standing(ref) == 1, f"Done means it happened: {ref}")
            theirs = {"id": (effects.latest(ref) or {}).get("id")}
            expect(run.get("kept", {}).get("outputs") == theirs, f"outputs are the target's: {ref}")
        elif run["state"] == "Failed" and not self.has_lost_receipt:
            expect(effects.standing(ref) == 0, f"Failed means it did not happen: {ref}")

    def check_at_rest(self, status):
        expect, phase, spec = self._world.expect, status["phase"], self._manifest["spec"]
        ready, _, stalled = status["conditions"]
        has_ended = "True" in (ready["status"], stalled["status"])
        expect(has_ended, f"once faults stop, everything ends: {ready['message']}")
        expect(phase not in ("InDoubt", "Invalid"), f"resolve settles doubt: {status.get('message')}")
        self._check_steps(phase)
        if phase == "Ready":
            plans = [customer["plan"] for customer in self._world.billing.things("customers").values()]
            expect(plans == [spec["inputs"]["plan"]], "Ready means as declared")

    def _check_steps(self, phase):
        expect, spec = self._world.expect, self._manifest["spec"]
        for step in spec["steps"]:
            for item in ITEMS if "forEach" in step else [None]:
                ref = ref_of(step["name"], item, spec.get("inputs", {}).get("release"))
                standing = self._world.effects.standing(ref)
                if phase in ("Ready", "Succeeded") and "once" in step:
                    expect(standing == 1, f"{phase} means it all happened: {ref}")
                if phase == "Failed" and "undo" in step:
                    expect(standing == 0, f"a Failed Operation is undone: {ref}")
